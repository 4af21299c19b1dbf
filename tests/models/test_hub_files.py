"""`hf:` with files and folders, against a Hub that is a dictionary and a cache with the real layout."""

import fnmatch
from types import SimpleNamespace

import pytest
from made_files import gguf, onnx, openvino, put, split_gguf
from test_ready_made import GENAI, LLAMA, found

from steadybench import BenchmarkError, load_checkpoint
from steadybench.models.hub_names import Reference

TOKENIZER = {"tokenizer.json": "{}", "tokenizer_config.json": "{}"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    state, repo = SimpleNamespace(files={}, fetched=set(), asked=[], up=True), tmp_path / "models--org--name"

    def listing(name, revision):
        state.asked.append((name, revision))
        if not state.up:
            raise ConnectionError("no route to host")
        return list(state.files)

    def download(name, revision, allow_patterns):
        commit = f"at-{revision}".replace("/", "-")
        for each in listing(name, revision):
            if any(fnmatch.fnmatchcase(each, pattern) for pattern in allow_patterns):
                put(repo / "snapshots" / commit / each, state.files[each])
                state.fetched.add(each)
        put(repo / "refs" / (revision or "main"), commit)
        return str(repo / "snapshots" / commit)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.list_repo_files", listing)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    state.snapshot = repo / "snapshots" / "at-None"
    return state


def below(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


PARTS = split_gguf("big")
VARIANT = {"config.json": LLAMA, "onnx/q4.onnx": onnx("q4.data"), "onnx/q4.data": bytes(16), **TOKENIZER}
OPENVINO = openvino() | {"config.json": LLAMA, **TOKENIZER}


@pytest.mark.parametrize(
    ("entry", "needed", "others", "expected"),
    [
        (
            "/m [1].gguf",
            {"m [1].gguf": gguf()},
            {"m 1.gguf": "", "config.json": LLAMA},
            ("gguf", "m [1].gguf"),
        ),
        ("/Q4/big-00002-of-00003.gguf@v2", below("Q4", PARTS), below("Q8", PARTS), ("gguf", *PARTS)),
        (
            "/onnx/q4.onnx",
            VARIANT,
            {"onnx/q8.onnx": "", "model.safetensors": ""},
            ("onnx", "q4.onnx", "q4.data"),
        ),
        ("", VARIANT, {"pytorch_model.bin": ""}, ("onnx", "q4.onnx", "q4.data")),
        ("", OPENVINO, openvino("openvino_tokenizer"), ("openvino", *openvino())),
        (
            "/cpu/int4/",
            below("cpu/int4", {"genai_config.json": GENAI, "model.onnx": onnx(), **TOKENIZER}),
            {"gpu/model.onnx": ""},
            ("onnx", "model.onnx", "genai_config.json"),
        ),
        (
            "",
            {"config.json": LLAMA, "model.safetensors": "", **TOKENIZER},
            VARIANT,
            ("huggingface", "model.safetensors"),
        ),
        (
            "/last",
            below("last", {"config.json": LLAMA, "w.safetensors": ""}),
            {},
            ("huggingface", "w.safetensors"),
        ),
    ],
)
def test_one_model_is_fetched_once(hub, entry, needed, others, expected):
    hub.files, entry = others | needed, f"hf:org/name{entry}"
    assert found(entry) == {entry.rstrip("/").split("/")[-1]: expected} and hub.fetched == set(needed)
    assert set(hub.asked) == {("org/name", entry.partition("@")[2] or None)}
    hub.asked.clear()
    assert list(found(entry).values()) == [expected] and not hub.asked


def test_an_interrupted_download_is_completed(hub):
    hub.files = PARTS | VARIANT
    for name, lost in {
        "big-00001-of-00003.gguf": "big-00003-of-00003.gguf",
        "onnx/q4.onnx": "onnx/q4.data",
    }.items():
        whole = found(f"hf:org/name/{name}")
        (hub.snapshot / lost).unlink()
        assert found(f"hf:org/name/{name}") == whole


def test_a_cached_copy_never_stands_in_for_the_safetensors(hub):
    hub.files = OPENVINO | {"model.safetensors": ""}
    assert [row[0] for row in found("hf:org/name/openvino_model.xml", "hf:org/name").values()] == [
        "openvino",
        "huggingface",
    ]


@pytest.mark.parametrize("files", [OPENVINO, {"config.json": LLAMA, "model.safetensors": ""}])
def test_what_another_program_cached_loads_offline(hub, files):
    for name, content in files.items():
        put(hub.snapshot / name, content)
    put(hub.snapshot.parents[1] / "refs" / "main", hub.snapshot.name)
    hub.up = False
    assert found("hf:org/name")["name"][1] in files
    with pytest.raises(BenchmarkError, match="no route to host"):
        found("hf:org/name/m.gguf")


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("@v2", r"as in hf:org/name/a.gguf@v2\. It has a.gguf, big-00001-of-00003.gguf\.$"),
        ("/A.gguf", "no such file. It has a.gguf, big"),
        ("/big-00001-of-00003.gguf", "lacks its part big-00003-of-00003.gguf"),
        ("/Q4", "no such folder"),
        ("/../a.gguf", "not the name of a model"),
    ],
)
def test_a_name_that_gives_no_one_model_downloads_none(hub, entry, words):
    hub.files = dict.fromkeys(["a.gguf", "mmproj-f16.gguf", *list(PARTS)[:2]], "")
    with pytest.raises(BenchmarkError, match=words):
        found(f"hf:org/name{entry}")
    assert not hub.fetched


def test_load_checkpoint_downloads_no_export(hub):
    hub.files = openvino()
    with pytest.raises(BenchmarkError, match="no safetensors"):
        load_checkpoint("hf:org/name")
    assert not hub.fetched


@pytest.mark.parametrize(
    ("entry", "parts"),
    [
        ("hf:gpt2@refs/pr/1", ("gpt2", "refs/pr/1", "")),
        ("hf:o/n/a/m.gguf@refs/pr/1", ("o/n", "refs/pr/1", "a/m.gguf")),
        ("hf://o/n@refs/pr/1/a/m.gguf", ("o/n", "refs/pr/1", "a/m.gguf")),
        ("HF: o/n@v1.0/m.GGUF ", ("o/n", "v1.0", "m.GGUF")),
    ],
)
def test_the_revision_may_come_before_the_file_or_after_it(entry, parts):
    assert Reference.parse(entry) == Reference(*parts)
