"""Storing a time changes that one key and no other byte."""

import difflib
import subprocess
import tomllib

import pytest

from steadybench.errors import BenchmarkError
from steadybench.hat.package import load_package
from steadybench.hat.store import store_means


def stored(path, name):
    return tomllib.loads(path.read_text("utf-8-sig"))["functions"][name]["auxiliary"]["mean_duration_in_sec"]


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_every_fixture_only_gains_lines(fixtures, start, newline):
    for path in fixtures.rglob("*.hat"):
        before = start + path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", newline)
        path.write_bytes(before)
        names = load_package(path).names
        store_means(path, dict.fromkeys(names, 1.5e-06))
        once = path.read_bytes()
        changes = difflib.SequenceMatcher(
            None, before.splitlines(True), once.splitlines(True), False
        ).get_opcodes()
        assert {change[0] for change in changes} <= {"equal", "insert"}
        assert once.count(newline) == once.count(b"\n")
        assert [stored(path, name) for name in names] == [1.5e-06] * len(names)
        store_means(path, dict.fromkeys(names, 0.25))
        assert path.read_bytes() == once.replace(b"1.5e-06", b"0.25")


@pytest.mark.parametrize(
    "tables",
    [
        "[functions.f]\nname = 'f'",
        "[functions.f]\nauxiliary = {}",
        "[functions.f]\nauxiliary = { a = nan }",
        "[functions.f]\nauxiliary.a = 1\n[other]",
        "[functions.f]\ndescription = '''\n[not a header]\nmean_duration_in_sec = 1'''\n[functions.f.auxiliary]",
        "[functions]\nf = { name = 'f' }",
        '[ functions . "f" ] # a comment\n[functions.f_slow.auxiliary]\nmean_duration_in_sec = 9 # old',
        "[functions.f]\n[functions.g.auxiliary]\nmean_duration_in_sec = 9\n"
        "[functions.f.auxiliary]\nmean_duration_in_sec = 0",
    ],
)
def test_any_layout_stays_toml_and_c(tmp_path, tables):
    path = tmp_path / "a.hat"
    path.write_text(f"#ifdef TOML\n{tables}\n#endif // TOML\n")
    store_means(path, {"f": 0.5})
    assert stored(path, "f") == 0.5
    assert path.read_text().count("= 9") == tables.count("= 9")
    subprocess.run(["cc", "-w", "-fsyntax-only", "-xc", path], check=True)


def test_the_mode_and_a_symlink_survive_and_a_failure_changes_nothing(tmp_path):
    real, link = tmp_path / "real.hat", tmp_path / "link.hat"
    real.write_text("[functions.f]\n[functions.g]\nauxiliary = 3\n")
    real.chmod(0o640)
    link.symlink_to(real)
    with pytest.raises(BenchmarkError, match="g has no table"):
        store_means(link, {"f": 1, "g": 2})
    assert "mean" not in real.read_text()
    store_means(link, {"f": 1})
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640 and stored(real, "f") == 1
