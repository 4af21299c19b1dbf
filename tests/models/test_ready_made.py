"""GGUF, ONNX, OpenVINO and quantised models are found as checkpoints, and damaged ones are named."""

import os
import random
from pathlib import Path

import numpy as np
import pytest
from made_files import gguf, onnx, openvino, put, split_gguf
from test_finding_models import LLAMA, model, rows
from test_model_planning import in_empty_folder, names, plan  # noqa: F401

from steadybench import BenchmarkError, load_checkpoint
from steadybench.files.hashing import digest
from steadybench.measure import products
from steadybench.models.discovery import discover
from steadybench.models.readers.gguf_header import Skipped, read_gguf_header
from steadybench.models.readers.onnx_header import read_onnx_header
from steadybench.models.target import TARGET
from steadybench.plugin import Format, Source
from steadybench.plugin.registry import installed

GENAI = {"model": {"decoder": {"filename": "model.onnx"}}}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def write(folder, files):
    for name, content in files.items():
        put(f"{folder}/{name}", content)


def found(*entries):
    """By name: the format and the files, or the status and the problem."""
    return {
        each.name: (each.source.format, *(path.name for path in each.source.weight_files))
        if each.source
        else (each.status, each.problem)
        for each in discover(entries or None)
    }


def test_each_gguf_is_a_checkpoint_and_a_series_is_one():
    parts = split_gguf("big")
    write("runs", {"a.gguf": gguf(), "deep/B.GGUF": gguf(), "._a.gguf": "x", **parts})
    os.symlink("a.gguf", "runs/latest.gguf")
    series = {"big-00001-of-00003.gguf": ("gguf", *parts)}
    assert found() == {"a.gguf": ("gguf", "a.gguf"), **series, "deep/B.GGUF": ("gguf", "B.GGUF")}
    assert found("runs/big-00002-of-00003.gguf") == found("runs/big*") == series
    assert names(["runs/*.gguf", "runs/a.gguf"]) == ["a.gguf", *series]
    (source,) = (each.source for each in discover(["runs/a.gguf"]))
    assert (source.ready_made, source.reader, source.config) == (True, None, {})
    assert source.config_path == source.weight_files[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda first, second: os.remove(first),
            "m-00001-of-00003.gguf: this part of a split GGUF is missing",
        ),
        (
            lambda first, second: os.remove(second),
            "m-00002-of-00003.gguf: this part of a split GGUF is missing",
        ),
        (lambda first, second: os.truncate(second, 200), "m-00002-of-00003.gguf: not a readable GGUF file"),
        (lambda first, second: put(second, Path(first).read_bytes()), "it is part 1 of 3"),
        (lambda first, second: put(second, gguf([], split__no=1, split__count=3)), "not of one split"),
    ],
)
def test_a_damaged_series_has_one_row(change, words):
    write("runs", split_gguf("m"))
    change("runs/m-00001-of-00003.gguf", "runs/m-00002-of-00003.gguf")
    for entry in ("runs", "runs/*", "runs/m-00003-of-00003.gguf"):
        ((status, problem),) = found(entry).values()
        assert status == "error" and words in problem


def test_a_part_under_another_name_is_not_taken_for_the_model():
    put("m.gguf", split_gguf("m")["m-00001-of-00003.gguf"])
    assert "name this one NAME-00001-of-00003.gguf" in found("m.gguf")["m.gguf"][1]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"x.gguf": gguf(general__architecture="clip")}, "mmproj"),
        ({"x.gguf": gguf(general__type="imatrix")}, "importance matrix"),
        ({"x.gguf": gguf(general__type="adapter")}, "an adapter"),
        ({"x.gguf": gguf([], tokenizer__ggml__tokens=["a"])}, "no weights"),
        ({"x.onnx": onnx(takes="pixels")}, "takes pixels"),
        (openvino("openvino_tokenizer", takes="text"), "takes text"),
    ],
)
def test_what_is_no_model_has_a_row_only_without_one_beside_it(files, words):
    write("runs", files)
    ((status, problem),) = found().values()
    assert status == "skipped" and words in problem
    put("runs/m.gguf", gguf())
    assert names() == names(["runs/*"]) == ["m.gguf"]
    with pytest.raises(BenchmarkError, match=words):
        TARGET.configure({}, f"runs/{next(iter(files))}")


@pytest.mark.parametrize("name", ["m.gguf", "m.onnx", "openvino_model.xml"])
def test_a_file_that_is_not_what_was_wanted_is_an_error(name):
    sound = {"m.gguf": gguf(), "m.onnx": onnx(), **openvino()}
    write(".", sound)
    causes = {"": "empty", POINTER: "git lfs pull", "\n<!DOCTYPE html><html>": "web page"}
    for content, cause in (causes | {sound[name][:-1]: "truncated"}).items():
        put(name, content)
        status, problem = found(name)[name]
        assert status == "error" and name in problem and cause in problem


def test_onnx_folders_variants_and_lone_files():
    write("runs/genai", {"genai_config.json": GENAI, "model.onnx": onnx("w.bin"), "w.bin": bytes(16)})
    write(
        "runs/optimum",
        {"config.json": LLAMA, "model.onnx": onnx(), "pytorch_model.bin": "", "q.gguf": gguf()},
    )
    write("runs/web", {"config.json": LLAMA, "onnx/model.onnx": onnx("a", "./sub/b")})
    write("runs/web/onnx", {"model_q4.onnx": onnx(), "a": bytes(16), "sub/b": bytes(16)})
    assert found() == {
        "genai": ("onnx", "model.onnx", "w.bin", "genai_config.json"),
        "optimum": ("onnx", "model.onnx"),
        "optimum/q.gguf": ("gguf", "q.gguf"),
        "web/onnx/model.onnx": ("onnx", "model.onnx", "b", "a"),
        "web/onnx/model_q4.onnx": ("onnx", "model_q4.onnx"),
    }
    assert names(["runs/genai", "runs/genai/model.onnx", "runs/optimum"]) == ["genai", "optimum"]
    (lone,) = discover(["runs/web/onnx/model_q4.onnx"])
    assert lone.source.config_path == Path("runs/web/config.json").absolute() and lone.source.config
    with pytest.raises(BenchmarkError, match="holds 2 checkpoints"):
        TARGET.configure({}, "runs/web")


def test_external_weights_are_in_the_key():
    write("runs/m", {"genai_config.json": GENAI, "model.onnx": onnx("data"), "data": bytes(16)})
    (before,) = plan()
    put("runs/m/data", bytes(15) + b"1")
    assert plan()[0].identity != before.identity and before.columns["dtype"] == "stored"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"config.json": LLAMA, "model.onnx": onnx("data")}, "data: this file is missing"),
        ({"config.json": LLAMA, "model.onnx": onnx("data"), "data": bytes(15)}, "needs 16 bytes"),
        ({"config.json": LLAMA, "model.onnx": onnx("a/../../data")}, "not a file in its folder"),
        ({"genai_config.json": GENAI}, "model.onnx: this file is missing"),
        (openvino() | {"openvino_model.bin": bytes(15)}, "needs 16 bytes"),
        ({"config.json": LLAMA, "openvino_model.bin": ""}, "openvino_model.xml: this file is missing"),
    ],
)
def test_a_folder_without_all_its_weights_is_one_error(files, words):
    write("runs/m", files)
    (row,) = rows(random_weights=True).items()
    assert (row[0], row[1][0]) == ("m", "error") and words in row[1][1]


def test_an_openvino_folder_is_its_model_alone():
    write("runs/m", openvino() | openvino("openvino_tokenizer", "text") | {"config.json": LLAMA})
    write("runs/other", openvino("int4") | {"notes.xml": "<a/>"})
    whole = ("openvino", "openvino_model.xml", "openvino_model.bin")
    assert found() == {"m": whole, "other/int4.xml": ("openvino", "int4.xml", "int4.bin")}
    assert found("runs/m/openvino_model.bin") == {"openvino_model.xml": whole}
    assert TARGET.matches("runs/other/int4.xml") and not TARGET.matches("runs/other/notes.xml")


def test_copies_change_no_checkpoint_and_no_name():
    model("a/best")
    copies = {"q.gguf": gguf(), "model.onnx": onnx(), **openvino(), "config.json": LLAMA}
    for folder in ("a/best", "a/best/onnx", "b/best"):
        write(folder, copies)
    assert found("a") == found("a/best") == {"best": ("huggingface", "model.safetensors")}
    assert names(["a", "b/best"]) == ["best", "b/best"]
    assert names(["a/best", "a/best/q.gguf", "a/best/onnx"]) == ["best", "q.gguf", "onnx"]
    os.rename("a/best/model.safetensors", "a/best/model-00001-of-00002.safetensors")
    assert list(found("a")) == ["best"] and "shard is missing" in found("a")["best"][1]


def test_an_export_hides_no_other_checkpoint():
    write("runs", {"config.json": {"project": "mine"}, "m.onnx": onnx(), **openvino("v1/openvino_model")})
    put("runs/v2/openvino_model.bin", bytes(17))
    os.symlink("../v1/openvino_model.xml", "runs/v2/openvino_model.xml")
    assert names([os.path.abspath("runs")]) == ["m.onnx", "v1", "v2"]


def test_our_own_conversions_are_no_checkpoints():
    model("m")
    for name in (digest(1), f"{digest(2)}.0a1b2c3d.part"):
        put(f"results/work/{products.FOLDER}/{name}/model.gguf", gguf())
    assert names(["."]) == names(["*"]) == ["m"]


def test_a_quantised_folder_is_ready_made_and_no_base_for_an_adapter():
    model("runs/awq", config={"model_type": "llama", "quantization_config": {"bits": 4}})
    model("runs/fp8", hf_quant_config={})
    settings = {"peft_type": "LORA", "base_model_name_or_path": "runs/awq"}
    write("runs/lora", {"adapter_config.json": settings, "adapter_model.safetensors": ""})
    *whole, adapter = discover(None)
    assert {(each.source.format, each.source.ready_made, each.source.reader) for each in whole} == {
        ("quantised", True, None)
    }
    assert adapter.status == "skipped" and "cannot be merged" in adapter.problem


def test_load_checkpoint_names_the_format_that_it_cannot_load():
    write(".", {"m.gguf": gguf(), **openvino("ov/openvino_model")})
    for path, kind in {"m.gguf": "gguf", "ov": "openvino"}.items():
        with pytest.raises(BenchmarkError, match=f"its format is {kind}.*made from"):
            load_checkpoint(path)


def test_an_outside_format_may_have_files_too(monkeypatch):
    def inspect_file(path):
        if path.name == "bad.toy":
            raise KeyError("oops")
        return Source("toy", path, {}, (path,), ready_made=True)

    toy = Format("toy", lambda folder, files: None, "*.toy", inspect_file=inspect_file, suffixes=(".toy",))
    monkeypatch.setitem(installed(Format).working, "toy", toy)
    write("runs", {"a.toy": "", "bad.toy": "", "m.gguf": gguf()})
    assert [row[0] for row in found().values()] == ["toy", "error", "gguf"]
    assert TARGET.matches("runs/a.toy")


def test_the_gguf_header_is_as_the_gguf_package_wrote_it():
    package = pytest.importorskip("gguf")
    writer = package.GGUFWriter("m.gguf", "llama")
    writer.add_token_list([f"é{number}" for number in range(150_000)])
    writer.add_token_types([1] * 150_000)
    writer.add_array("heads", [3, 4])
    writer.add_rope_freq_base(0.5)
    sizes = {kind: size for kind, size in package.GGML_QUANT_SIZES.items() if kind.name != "Q8_1"}
    for kind, (values, size) in sizes.items():
        writer.add_tensor(kind.name, np.full((2, 256 // values * size), kind, "uint8"), raw_dtype=kind)
    for step in ("write_header_to_file", "write_kv_data_to_file", "write_tensors_to_file", "close"):
        getattr(writer, step)()
    header, content = read_gguf_header(Path("m.gguf")), Path("m.gguf").read_bytes()
    assert list(header.metadata.values()) == ["llama", Skipped(150_000), Skipped(150_000), (3, 4), 0.5]
    for kind, (values, size) in sizes.items():
        tensor = header.tensors[kind.name]
        assert (tensor.shape, tensor.type) == ((2, 256), kind)
        assert content[tensor.offset : tensor.offset + tensor.size] == bytes([kind]) * (512 // values * size)


def test_the_onnx_header_is_as_the_onnx_package_wrote_it():
    package = pytest.importorskip("onnx")
    weights = [package.numpy_helper.from_array(np.ones(size, "float32"), f"w{size}") for size in (1, 500)]
    constant = package.helper.make_node(
        "Constant", [], ["c"], value=package.numpy_helper.from_array(np.ones(300), "c")
    )
    tokens = package.helper.make_tensor_value_info("input_ids", package.TensorProto.INT64, [1, None])
    graph = package.helper.make_model(package.helper.make_graph([constant], "g", [tokens], [], weights))
    package.save(
        graph, "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False, convert_attribute=True
    )
    header = read_onnx_header(Path("m.onnx"))
    assert (header.inputs, header.external) == (["input_ids"], {"w500": 2000, "c": 2400})


@pytest.mark.parametrize("name", ["m.gguf", "m.onnx", "openvino_model.xml"])
def test_no_damage_is_blamed_on_the_reader_and_no_cut_goes_unseen(name):
    sound = {"m.gguf": gguf(["a", "b"], tokens=["x", "yz"], general__alignment=32), "m.onnx": onnx("a", "b")}
    sound |= openvino() | {"a": bytes(16), "b": bytes(16)}
    content, generator = put(name, sound[name]).read_bytes(), random.Random(0)
    for trial in range(200):
        write(trial, sound)  # a folder each, since a header is remembered by its file's size and time
        changed = bytearray(content)
        for _ in range(3):
            changed[generator.randrange(len(changed))] = generator.choice([0, 255, generator.randrange(256)])
        put(f"{trial}/{name}", changed if trial % 2 else content[: generator.randrange(len(content))])
        (each,) = discover([f"{trial}/{name}"])
        assert "is broken" not in (each.problem or "") and (
            trial % 2 or (each.status == "error" and each.problem)
        )
