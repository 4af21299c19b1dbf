"""A checkpoint as GGUF: llama.cpp's converter writes it without loss, and the library gives it a format."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.measure.devices import available_cores
from steadybench.models.engines.llama_cpp import FLOATS
from steadybench.models.engines.llama_cpp.installation import FILE, converter_folder
from steadybench.models.engines.llama_cpp.library import api, logged
from steadybench.models.engines.llama_cpp.stored import Stored
from steadybench.plugin.kinds import Source

_FORMAT_FILE = "format"


def _file_type(name: str) -> str:
    return "ALL_F32" if name == "f32" else f"MOSTLY_{name.upper()}"


@contextlib.contextmanager
def _converter() -> Iterator[tuple[Any, Any]]:
    """It needs its own copy of `gguf`, which is newer than the released one."""

    def take_modules() -> dict[str, Any]:
        names = [name for name in sys.modules if name.partition(".")[0] in ("gguf", "conversion")]
        return {name: sys.modules.pop(name) for name in names}

    others, path = take_modules(), list(sys.path)
    sys.path[:0] = [str(converter_folder()), str(converter_folder() / "gguf-py")]
    try:
        yield __import__("conversion"), __import__("gguf")
    finally:
        take_modules()
        sys.modules.update(others)
        sys.path[:] = path


def _older_keys(config: Mapping[str, Any], published: Mapping[str, Any]) -> dict[str, Any]:
    """What the converter expects of a published config, and transformers does not save."""
    keys = {key: value for key, value in published.items() if isinstance(value, int | float)}
    if config["model_type"] == "gpt2":
        keys["n_ctx"] = config["n_positions"]
    if config["model_type"] == "gpt_neox":
        keys["rotary_pct"] = config["rope_parameters"]["partial_rotary_factor"]
    return keys


def to_gguf(source: Source, out: Path) -> None:
    import torch

    from steadybench.models.engines.staging import staged

    with staged(source, out) as folder, _converter() as (conversion, gguf), torch.inference_mode():
        config = json.loads((folder / "config.json").read_bytes())
        if config["model_type"].startswith("gemma3"):  # it cuts the embedding to the length of this list
            tokens = {"vocab": [0] * config.get("text_config", config)["vocab_size"]}
            (folder / "tokenizer.json").write_text(json.dumps({"model": tokens, "added_tokens": []}))
        name, family = FLOATS.get(config.get("dtype", ""), "f32"), f"`model_type: {config['model_type']}`"
        try:
            kind = conversion.get_model_class(
                conversion.get_model_architecture(config, conversion.ModelType.TEXT)
            )
        except (NotImplementedError, ValueError) as error:
            raise Unsupported(f"llama.cpp's converter does not know {family}") from error
        try:
            model = kind(folder, gguf.LlamaFileType[_file_type(name)], out / FILE, model_name="model")
            for key, value in _older_keys(config, source.config).items():
                model.hparams.setdefault(key, value)

            def no_vocabulary() -> None:
                model.gguf_writer.add_tokenizer_model("none")
                model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

            model.set_vocab = no_vocabulary
            model.write()
        except (ValueError, LookupError, AssertionError, NotImplementedError, FileNotFoundError) as error:
            cause = (
                f"{type(error).__name__}: {str(error) or traceback.extract_tb(error.__traceback__)[-1].line}"
            )
            raise Unsupported(f"llama.cpp's converter cannot convert this {family} ({cause})") from error
    (out / _FORMAT_FILE).write_text(name)


def to_format(source: Source, out: Path, name: str) -> None:
    assert source.converted
    whole = source.converted / FILE
    if (source.converted / _FORMAT_FILE).read_text() == name:
        try:
            os.link(whole, out / FILE)
        except OSError:
            shutil.copyfile(whole, out / FILE)
        return
    llama = api()
    options = llama.llama_model_quantize_default_params()
    options.ftype, options.nthread = getattr(llama, f"LLAMA_FTYPE_{_file_type(name)}"), available_cores()
    with logged() as log:
        status = llama.llama_model_quantize(
            os.fsencode(whole), os.fsencode(out / FILE), ctypes.byref(options)
        )
    if status:
        raise BenchmarkError(
            f"{source.config_path}: llama.cpp cannot make {name.upper()} of it ({log.cause})."
        )
    if name not in FLOATS.values() and (kind := Stored([out / FILE]).main_type).lower() in FLOATS.values():
        raise Unsupported(
            f"the blocks of {name.upper()} do not divide this model's rows, so llama.cpp leaves it in {kind}"
        )
