"""Which tensors of a Hugging Face checkpoint fill each of the decoder's weights."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.models.architecture import ROUTER_CORRECTION, Architecture, Shape, is_matrix, weight_shapes
from steadybench.models.readers.hf_weights import BUFFERS, Weights
from steadybench.models.readers.stored import Fill, StoredArray, joined, reshaped, stacked, transposed
from steadybench.models.weight_files import some

# Our name of a module, and the modules in the file that make it up.
_Names = dict[str, tuple[str, ...]]
_GPT2_NAMES: _Names = {
    "embed": ("wte",),
    "positions": ("wpe",),
    "final_norm": ("ln_f",),
    "head": ("lm_head",),
    "attention_norm": ("ln_1",),
    "qkv": ("attn.c_attn",),
    "out": ("attn.c_proj",),
    "mlp_norm": ("ln_2",),
    "mlp.up": ("mlp.c_fc",),
    "mlp.down": ("mlp.c_proj",),
}
_LLAMA_NAMES: _Names = {
    "embed": ("embed_tokens",),
    "final_norm": ("norm",),
    "head": ("lm_head",),
    "attention_norm": ("input_layernorm",),
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "q_norm": ("self_attn.q_norm",),
    "k_norm": ("self_attn.k_norm",),
    "out": ("self_attn.o_proj",),
    "mlp_norm": ("post_attention_layernorm",),
    "mlp.up": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down": ("mlp.down_proj",),
}
_GEMMA_NAMES = _LLAMA_NAMES | {
    "attention_output_norm": ("post_attention_layernorm",),
    "mlp_norm": ("pre_feedforward_layernorm",),
    "mlp_output_norm": ("post_feedforward_layernorm",),
}
_DEEPSEEK_NAMES = _LLAMA_NAMES | {
    "q_norm": ("self_attn.q_a_layernorm",),
    "kv_norm": ("self_attn.kv_a_layernorm",),
    "down": ("self_attn.q_a_proj", "self_attn.kv_a_proj_with_mqa"),
    "up_q": ("self_attn.q_b_proj",),
}
_DIRECT_QUERY_NAMES = {"down": ("self_attn.kv_a_proj_with_mqa",), "up_q": ("self_attn.q_proj",)}
_NAMES: dict[str, _Names] = {
    "gpt2": _GPT2_NAMES,
    "phi3": _LLAMA_NAMES | {"qkv": ("self_attn.qkv_proj",), "mlp.up": ("mlp.gate_up_proj",)},
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text"), _GEMMA_NAMES),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), _DEEPSEEK_NAMES),
}
_WRAPPING = re.compile(r"^(transformer\.|model\.|language_model\.)+")
_FOR_IMAGES = ("vision_tower.", "multi_modal_projector.")
_DRAFTING_LAYER = re.compile(r"(layers\.(\d+)\.)eh_proj\.weight")  # DeepSeek-V3's multi-token prediction


class Layout:
    """The tensors of all shards, remembering which have been taken."""

    def __init__(self, weights: Weights, model: Architecture, family: str) -> None:
        self._weights, self._model, self._family = weights, model, family
        self._names = _NAMES.get(family, _LLAMA_NAMES)
        if model.latent and not model.latent.query_dim:
            self._names = self._names | _DIRECT_QUERY_NAMES
        arrays = {_WRAPPING.sub("", name): array for name, array in weights.arrays.items()}
        aside = self._unused_parts(arrays)
        self._arrays = {
            name: array
            for name, array in arrays.items()
            if not (name.endswith(BUFFERS) or name.startswith(aside))
            and not (".shared_experts." in name and 0 in array.shape)
        }
        if model.tied_head and (copy := self._arrays.pop("lm_head.weight", None)):
            self._arrays.setdefault(f"{self._names['embed'][0]}.weight", copy)
        self._left = dict(self._arrays)

    def fills(self, config_path: Path) -> dict[str, Fill]:
        fills = {name: self._fill(name, shape) for name, shape in weight_shapes(self._model).items()}
        if self._left:
            names = some([array.name for array in self._left.values()], 1)
            raise BenchmarkError(
                f"{self._weights.where}: {names} has no place in the model that {config_path.name} describes. "
                "Restore the config of these weights, or use the engine `transformers`, which leaves such weights out."
            )
        return fills

    def _unused_parts(self, arrays: dict[str, StoredArray]) -> tuple[str, ...]:
        """How the names start of what published files hold, but the next token does not depend on."""
        if self._family == "deepseek_v3":
            layers = filter(None, map(_DRAFTING_LAYER.fullmatch, arrays))
            return tuple(layer[1] for layer in layers if int(layer[2]) >= self._model.num_blocks)
        return _FOR_IMAGES if self._family == "gemma3" else ()

    def _take(self, name: str, shape: Shape) -> StoredArray:
        if name not in self._arrays:
            raise self._weights.missing([name], [array.name for array in self._left.values()])
        self._left.pop(name, None)
        return self._arrays[name].expect(shape)

    def _fill(self, name: str, shape: Shape) -> Fill:
        model, is_gpt2 = self._model, self._family == "gpt2"
        prefix, experts = "", None
        if name.startswith("blocks."):
            _, index, name = name.split(".", 2)
            prefix, experts = f"h.{index}." if is_gpt2 else f"layers.{index}.", model.experts_in(int(index))
        module, _, part = name.rpartition(".")
        if module in ("router", "experts.up", "experts.down"):
            return self._mixture(prefix, name, shape)
        if module in ("up_k", "up_v"):
            return self._expansion(prefix, for_keys=module == "up_k")
        suffix = "bias" if part == "bias" else "weight"
        sources = [f"{prefix}{source}.{suffix}" for source in self._names[module]]
        if experts:
            sources = [source.replace(".mlp.", ".mlp.shared_experts.") for source in sources]
        if is_gpt2 and prefix and is_matrix(name):
            return transposed(self._take(sources[0], shape[::-1]))
        if part == "scale" and self._names is _GEMMA_NAMES:
            return _plus_one(self._take(sources[0], shape))
        if module == "mlp.up" and model.gated_mlp:
            if len(sources) == 1:  # both halves in one tensor
                return reshaped(self._take(sources[0], (2 * shape[1], *shape[2:])))
            return stacked([reshaped(self._take(source, shape[1:])) for source in sources])
        if len(sources) == 1:
            return reshaped(self._take(sources[0], shape))
        if latent := model.latent:
            sizes = [latent.query_dim or 0, latent.kv_dim + latent.rope_dim]
        else:
            sizes = [heads * model.head_size for heads in (model.n_heads, model.kv_heads, model.kv_heads)]
        return joined(
            [
                (size, reshaped(self._take(source, (size, *shape[1:]))))
                for size, source in zip(sizes, sources, strict=True)
            ]
        )

    def _mixture(self, prefix: str, name: str, shape: Shape) -> Fill:
        """transformers 5 calls every mixture `mlp`, and can save all its experts in two tensors."""
        is_mixtral = self._family == "mixtral"
        prefix += (
            "block_sparse_moe" if is_mixtral and f"{prefix}mlp.gate.weight" not in self._arrays else "mlp"
        )
        if name.startswith("router."):
            part = "e_score_correction_bias" if name == ROUTER_CORRECTION else "weight"
            return reshaped(self._take(f"{prefix}.gate.{part}", shape))
        is_up = name == "experts.up.weight"
        fused = f"{prefix}.experts.{'gate_up_proj' if is_up else 'down_proj'}"
        if fused in self._arrays:
            return reshaped(self._take(fused, (shape[0], 2 * shape[2], shape[3]) if is_up else shape))
        *halves, down = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
        each = [f"{prefix}.experts.{index}" for index in range(shape[0])]
        names = [f"{one}.{part}.weight" for one in each for part in (halves if is_up else [down])]
        return stacked([reshaped(self._take(name, shape[-2:])) for name in names])

    def _expansion(self, prefix: str, for_keys: bool) -> Fill:
        """One tensor expands MLA's latent: for each head, the rows of its key and then those of its value."""
        model = self._model
        assert model.latent is not None
        per_head = model.head_size + model.value_size
        array = self._take(
            f"{prefix}self_attn.kv_b_proj.weight", (model.n_heads * per_head, model.latent.kv_dim)
        )

        def fill(target: np.ndarray) -> None:
            by_row, start = (target.swapaxes(1, 2), 0) if for_keys else (target, model.head_size)
            for first, rows in array.row_blocks():
                heads, places = np.divmod(first + np.arange(len(rows)), per_head)
                own = (places < model.head_size) == for_keys
                by_row[heads[own], places[own] - start] = rows[own]

        return fill


def _plus_one(array: StoredArray) -> Fill:
    """Gemma stores how far a norm's scale is from 1."""
    return lambda target: np.copyto(target, array.read() + 1)
