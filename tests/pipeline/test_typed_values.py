import contextlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from steadybench import BenchmarkError
from steadybench.cli import bench, main
from steadybench.files.bundle import bundle
from steadybench.files.settings import Setting, integer, list_of, parse_section
from steadybench.files.text import read_settings, read_yaml
from steadybench.pipeline.config import load_config, parse_config
from steadybench.pipeline.given import as_typed_in, with_checked_config

NAMES = [
    "1.10",
    "1.1",
    "024",
    "089",
    "20260102_030405",
    "1e3",
    "0x10",
    "0o17",
    "1:30",
    "2026-01-02",
    ".5",
    "+1",
]


@pytest.fixture(params=["file", "--config"])
def load(request, project):
    def loaded(key, value):
        if request.param == "--config":
            return load_config(assignments=[f"{key}={value}"])[key]
        Path("c.yaml").write_text(f"{key}: {value}")
        return load_config([Path("c.yaml")])[key]

    return loaded


def test_a_name_that_looks_like_a_number_stays_as_typed(load):
    assert load("checkpoints", f"[{', '.join(NAMES)}]") == NAMES
    assert [load("baseline", name) for name in NAMES] == NAMES
    (device,) = load("devices", "[{name: 024, threads: 010, resources: {account: 0123}}]")
    assert (device.name, device.threads, device.resources) == ("024", 10, {"slurm_account": "0123"})


def test_numbers_mean_what_was_typed(load):
    for text, contexts in {
        "[010, 089, 1e3, 0x10, 0o17, 2_000]": [10, 89, 1000, 16, 15, 2000],
        "'64,128,256'": [64, 128, 256],
        "[1,4,16,100,500]": [1, 4, 16, 100, 500],
        "[100,200]": [100, 200],
        "[8, 192]": [8, 192],
    }.items():
        assert load("decode", f"{{contexts: {text}}}") == {"contexts": contexts}
    assert (load("timeout_s", "1:30"), load("timeout_s", ".5")) == (90, 0.5)
    assert load("matmul", "{shapes: [1,768,768]}")["shapes"] == [[1, 768, 768]]
    sizes = load("hat", "{sizes: {on: 024}}")["sizes"]
    assert sizes == {"on": [24]} and type(sizes["on"][0]) is int


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("decode", "{contexts: '4,096'}", "write 4096"),
        ("decode", "{contexts: [1,024, 2,048]}", "write 1024"),
        ("decode", "{contexts: [512,8,192]}", "write 8192, or `8, 192`"),
        ("batch", "{sizes: [1,024]}", "write 1024, or `1, 24`"),
        ("batch", "{sizes: [1,536]}", "write 1536"),
        ("decode", "{contexts: 4 096}", "write 4096"),
        ("decode", "{contexts: 1:16}", "not a range"),
        ("batch", "{context: 4,096}", "a comma ends a value"),
        ("sparse", "{sizes: 100.000}", "write 100000"),
        ("matmul", "{shapes: [1,024, 512]}", "write 1024"),
        ("serving", "{latency_limit_ms: [1,5, 2,5]}", "write 1.5"),
        ("timeout_s", "1,5", "write 1.5"),
        ("decode", "{contexts: 1, contexts: 2}", "given twice"),
    ],
)
def test_a_doubtful_number_is_refused_with_its_fix(load, key, value, fix):
    with pytest.raises(BenchmarkError, match=re.escape(fix)):
        load(key, value)


@pytest.mark.parametrize(
    ("section", "key", "text"),
    [
        ("batch", "sizes", "1,100"),
        ("batch", "sizes", "4,200"),
        ("decode", "contexts", "8,100"),
        ("decode", "contexts", "10,256"),
        ("decode", "contexts", "1,200,500"),
        ("sparse", "channels", "3,192"),
        ("serving", "latency_limit_ms", "20,500"),
    ],
)
def test_what_nobody_would_mean_as_one_number_is_several(load, section, key, text):
    assert load(section, f"{{{key}: [{text}]}}")[key] == list(map(int, text.split(",")))


def test_no_usual_size_is_cut_at_its_thousands_and_usual_sweeps_are_kept():
    parse = list_of(integer(1, 1 << 24), split=True)
    for size in [*(step << power for power in range(10, 23) for step in (1, 3)), *range(1000, 20_000, 500)]:
        with pytest.raises(ValueError, match=f"write {size}"):
            parse(f"{size:,}")
    for sweep in ([1 << low, 1 << high] for high in range(14) for low in range(high)):
        assert parse(",".join(map(str, sweep))) == sweep


@settings(max_examples=150)
@given(
    st.sampled_from(["rounds", "checkpoints", "decode", "matmul"]),
    st.text("0189,.:_ex []{}'*&#-", max_size=12),
)
def test_any_value_gives_a_config_or_a_message(key, value):
    value = {"decode": "{contexts: %s}", "matmul": "{shapes: %s}"}.get(key, "%s") % value
    with contextlib.suppress(BenchmarkError):
        assert key in load_config(assignments=[f"{key}={value}"])


def test_json_keeps_its_spelling_too(project):
    Path("c.json").write_text('{\n\t"checkpoints":[1.10,' + json.dumps("\N{ROCKET}") + "]}")
    assert load_config([Path("c.json")])["checkpoints"] == ["1.10", "\N{ROCKET}"]


def test_a_plug_ins_parser_and_a_checkpoints_reader_get_plain_numbers(project):
    Path("c.yaml").write_text("a: [012, 1.10]")
    schema = {"a": Setting(None, lambda value: value, "")}
    for read in (parse_section(read_settings(Path("c.yaml")), schema), read_yaml(Path("c.yaml"))):
        assert [(type(each), each) for each in read["a"]] == [(int, 12), (float, 1.1)]


def test_flags_that_take_lists_tell_spaces_from_commas():
    def contexts(*words):
        return parse_config(bench._from_options(main._parse(["bench", "m", "--contexts", *words])))["decode"]

    assert contexts("8", "192") == {"contexts": [8, 192]}
    for words in (["8,192"], ["4", "096"]):
        with pytest.raises(BenchmarkError, match=r"--contexts: a comma separates"):
            contexts(*words)


@pytest.mark.parametrize(
    ("config", "home"),
    [
        ({"contexts": 1}, "`decode.contexts`"),
        ({"contxts": 1}, "`decode.contexts`"),
        ({"batch_sizes": 1}, "`batch.sizes`"),
        ({"decode": {"lengths": 1}}, "`prefill.lengths`"),
        ({"decode": {"timeout_s": 1}}, "at the top level"),
        ({"engines": {"strict": True}}, "at the top level"),
        ({"devices": [{"mem_mb": 1}]}, "`devices.resources.mem_mb`"),
        ({"devices": [{"resources": {"threads": 1}}]}, "`devices.threads`"),
        ({"sparse": {"python": "p"}}, "`sparse.backends.python`"),
    ],
)
def test_a_misplaced_key_is_told_its_home(config, home):
    with pytest.raises(BenchmarkError, match=f"belongs .*{home}"):
        parse_config(config)


@pytest.mark.parametrize(
    "key", ["rounds", "strict", "suites", "checkpoints", "devices", "decode", "x" * 99_999], ids=len
)
def test_a_message_stays_short(key):
    with pytest.raises(BenchmarkError) as caught:
        parse_config({key: [["x" * 10_000] * 20]})
    assert len(str(caught.value)) < 700


def test_config_arguments_are_joined_and_checked_before_snakemake_sees_them():
    joined = with_checked_config(["--config", "rounds=1", "-n", "-C", "strict=1", "--config=pacer=a", "all"])
    assert joined == ["-n", "all", "--config", "rounds=1", "strict=1", "pacer=a"]
    levels = ", ".join(f"a{n}: &a{n} {{x: *a{n - 1}, y: *a{n - 1}}}" for n in range(1, 40))
    for entry, cause in ((f"hat={{a0: &a0 1, {levels}}}", "expands past"), ("all", "targets before")):
        with pytest.raises(BenchmarkError, match=cause):
            with_checked_config(["--config", entry])


def test_an_importing_workflows_values_are_read_again(project):
    Path("theirs.yaml").write_text("bench: {checkpoints: [1.10], decode: {contexts: 024}, rounds: 010}")
    passed = yaml.safe_load(Path("theirs.yaml").read_text())["bench"] | {"rounds": 2}
    config = parse_config(as_typed_in([Path("theirs.yaml")], passed))
    assert (config["checkpoints"], config["decode"]["contexts"], config["rounds"]) == (["1.10"], [24], 2)


def test_plain_snakemake_changes_no_value(project):
    Path("c.yaml").write_text("checkpoints: [1.10]\ndecode: {contexts: 024}")
    Path("Snakefile").write_text(
        f"include: {str(bundle() / 'Snakefile')!r}\nprint(dag.config)\nraise SystemExit"
    )
    arguments = ["-n", "--configfile", "c.yaml", "--config", "baseline=20260102_030405"]
    said = subprocess.run([sys.executable, "-m", "snakemake", *arguments], capture_output=True, text=True)
    for part in ("'checkpoints': ['1.10']", "'contexts': [24]", "'baseline': '20260102_030405'"):
        assert part in said.stdout, said.stderr
