"""A checkpoint to ONNX, with onnxruntime-genai's model builder."""

from __future__ import annotations

import contextlib
import io
import logging
from pathlib import Path
from typing import Any
from unittest import mock

from steadybench.errors import Unsupported
from steadybench.models.engines.staging import staged
from steadybench.plugin.kinds import Source

GRAPH = "model.onnx"
_KEPT = (GRAPH, f"{GRAPH}.data", "genai_config.json")
_OPTIONS = [
    "prune_lm_head=true",
    "hf_token=false",
    "windowed_kv_cache=false",  # a step that evicts cannot be repeated
    "fuse_qk_norm_gqa=false",  # a CPU could not run that graph, and the load check needs one to
]


def _add_tokenizer(folder: Path) -> None:
    """The builder insists on one, but only copies it."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    one_word = tokenizers.Tokenizer(tokenizers.models.BPE({"x": 0}, []))
    PreTrainedTokenizerFast(tokenizer_object=one_word, eos_token="x").save_pretrained(folder)


def _restate(config: Any) -> None:
    """Puts settings where the builder looks for them."""
    # It windows only the layers that are listed, and Mistral and Phi-3 list none.
    if getattr(config, "sliding_window", None) and not getattr(config, "layer_types", None):
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers
    if config.model_type == "phi3":
        config.rope_parameters["type"] = config.rope_parameters["rope_type"]
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]


def _is_head(building: Any, module: Any) -> bool:
    """The builder's own test takes any layer as wide as the vocabulary for the head."""
    return module is building.weights.get_output_embeddings()


def convert(source: Source, out: Path, precision: str, provider: str) -> None:
    if (precision, provider) == ("fp32", "cuda"):
        raise Unsupported("onnxruntime-genai's builder gives a float32 graph for CUDA no cache. Use float16.")
    from onnxruntime_genai.models import builder

    logging.getLogger("onnxruntime.quantization.matmul_nbits_quantizer").setLevel(logging.CRITICAL)
    chatter = io.StringIO()
    with staged(source, out) as folder:
        _add_tokenizer(folder)
        arguments = ("", str(folder), str(out), precision, provider, str(folder / "cache"))
        with contextlib.redirect_stdout(chatter), contextlib.redirect_stderr(chatter):
            options = builder.parse_extra_options(*arguments, _OPTIONS)
            config = options["hf_details"]["hf_config"]
            name = config.architectures[0]
            _restate(config)
            try:
                with mock.patch.object(builder.Model, "has_lm_head", _is_head):
                    builder.create_model(*arguments, **options)
            except (
                NotImplementedError,
                AttributeError,
                KeyError,
            ) as error:  # the last two, for a config's layout
                detail = "" if str(folder) in str(error) else f" as it is configured ({error!r})"
                raise Unsupported(
                    f"onnxruntime-genai's builder cannot convert {name}{detail}. "
                    "Export it with optimum-onnx, and give that folder as a checkpoint."
                ) from error
    for file in out.iterdir():
        if file.name not in _KEPT and file.is_file():
            file.unlink()
