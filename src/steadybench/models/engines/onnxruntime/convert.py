"""A checkpoint to ONNX, with onnxruntime-genai's model builder."""

from __future__ import annotations

import contextlib
import io
import logging
from pathlib import Path
from typing import Any
from unittest import mock

from steadybench.errors import Unsupported
from steadybench.models.engines.limits import sliding_window
from steadybench.models.engines.staging import staged
from steadybench.plugin.kinds import Source

GRAPH = "model.onnx"
_KEPT = (GRAPH, f"{GRAPH}.data", "genai_config.json")
_USE_OPTIMUM = "Export it with optimum-onnx, and give that folder as a checkpoint."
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
    if sliding_window(config.to_dict()) and not getattr(config, "layer_types", None):
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers
    if config.model_type == "phi3":
        config.rope_parameters["type"] = config.rope_parameters["rope_type"]
        if config.rope_parameters["type"] == "default":  # it takes two lengths to mean LongRoPE
            config.original_max_position_embeddings = config.max_position_embeddings
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]


def _require_rope_kept(config: Any) -> None:
    rope = getattr(config, "rope_parameters", None) or {}
    kind = rope.get("rope_type")
    if config.model_type == "llama" and kind in ("linear", "yarn", "longrope"):
        cause = f"ignores a Llama's RoPE scaling `{kind}`"
    elif kind == "yarn" and not (rope.get("beta_fast") and rope.get("beta_slow")):
        cause = "has no defaults for the RoPE scaling `yarn`"
    else:
        return
    raise Unsupported(f"onnxruntime-genai's builder {cause}. {_USE_OPTIMUM}")


def _corrected(kind: Any, config: Any) -> Any:
    """Mends the builder's own tests, in its base class."""
    # The other attention would drop a cap, and SmolLM3's RoPE.
    needs_gqa = getattr(config, "attn_logit_softcapping", None) or config.model_type == "smollm3"

    def only_for_heads_of(multiple: int, test: Any) -> Any:
        return lambda self: test(self) and self.head_size % multiple == 0

    return mock.patch.multiple(
        kind,
        # It takes any layer as wide as the vocabulary for the head.
        has_lm_head=lambda self, module: module is self.weights.get_output_embeddings(),
        # It chooses kernels that refuse other head sizes.
        is_gqa_supported=only_for_heads_of(1 if needs_gqa else 8, kind.is_gqa_supported),
        is_fused_rope_supported=only_for_heads_of(16, kind.is_fused_rope_supported),
        is_packed_matmul_supported=only_for_heads_of(16, kind.is_packed_matmul_supported),
        is_packed_attn_supported=lambda self: False,  # that kernel keeps no cache
    )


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
            _require_rope_kept(config)
            _restate(config)
            try:
                with _corrected(builder.Model, config):
                    builder.create_model(*arguments, **options)
            # All but the first come of a config that it did not expect.
            except (NotImplementedError, AttributeError, KeyError, AssertionError) as error:
                detail = "" if str(folder) in str(error) else f" as it is configured ({error!r})"
                raise Unsupported(
                    f"onnxruntime-genai's builder cannot convert {name}{detail}. {_USE_OPTIMUM}"
                ) from error
    for file in out.iterdir():
        if file.name not in _KEPT and file.is_file():
            file.unlink()
