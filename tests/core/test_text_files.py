import contextlib
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybench import BenchmarkError
from steadybench.files import hashing
from steadybench.files.atomic import replacing, write_atomically
from steadybench.files.text import read_yaml
from steadybench.report.tables import read_table, write_csv

BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_yaml_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "c.yaml"
    path.write_bytes("name: café\r\n\r\nrate: 1e-4\r\nday: 2026-01-02\r\n".encode(encoding))
    assert read_yaml(path) == {"name": "café", "rate": 1e-4, "day": "2026-01-02"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2\n", "line 2.*given twice"),
        ("a:\n\tb: 1\n", "line 2.*a tab"),
        ("```yaml\na: 1\n```", "Remove the ```"),
        ("a: 1\nb:\N{NO-BREAK SPACE}2\nc: 3", "no-break spaces"),
        ("- a\n", "holds no settings"),
        ("a: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("a: " + "[" * 40 + "]" * 40, "nested deeper"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: &a [*a]\n", "expands past"),
        (BOMB, "expands past"),
        ("a: [&a " + "x" * 100_000 + ", *a" * 30 + "]", "aliases expand past"),
        ("#" * 1_000_001, "larger than the limit"),
        ("a\0b", "not a text file"),
    ],
    ids=range(13),
)
def test_bad_yaml_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    path = tmp_path / "c.yaml"
    path.write_bytes(text.encode())
    with pytest.raises(BenchmarkError, match=f"c.yaml.*{cause}"):
        read_yaml(path)


@settings(max_examples=400)
@given(
    st.lists(
        st.sampled_from(
            [*"a1 :-[]{},&*?|>'\"\n\t#=", ": ", "<<: ", "!!int ", "!!bool ", "!!set ", "!!map ", "1e9"]
        )
    )
)
def test_any_yaml_gives_settings_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_text("".join(pieces))
    with contextlib.suppress(BenchmarkError):
        assert isinstance(read_yaml(path), dict)


@given(
    st.lists(
        st.sampled_from(["NA", "007", "=1+1", "'=x"]) | st.text("=+-@'\",\n é1$<", min_size=1), min_size=1
    )
)
def test_names_come_back_from_a_csv_unchanged(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_csv(path, [{"checkpoint": name, "n": 1} for name in names], ["checkpoint", "n"])
    assert list(read_table(path)["checkpoint"]) == names


def test_cells_keep_their_kind(tmp_path):
    row = {"a": "=1+1", "b": 10**15, "c": 12345.678901, "d": None, "e": float("nan"), "f": -2.5}
    write_csv(tmp_path / "t.csv", [row], list(row))
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=1+1,1000000000000000,12345.678901,,,-2.5"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "table.csv"
    write_atomically(path, "old")
    with pytest.raises(BenchmarkError, match=r"table\.csv.*No space left"), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "old")]


def test_a_file_is_hashed_once_until_it_changes_even_with_its_times_restored(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_S", -1)
    path, reads = tmp_path / "weights", []
    path.write_text("one")

    def content():
        memo = hashing.FileMemo(tmp_path / "memo.json")
        value = memo.get(path, lambda path: reads.append(1) or path.read_text())
        memo.save()
        return value

    assert (content(), content(), len(reads)) == ("one", "one", 1)
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert content() == "two"
