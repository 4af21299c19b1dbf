"""A Hugging Face config as the base of a sweep, under its own keys or DantinoX's."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from typing import Any

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.measure.suite import Json
from steadybench.models.ablation.attention import in_proportion, kv_heads_for, latent_sizes, split
from steadybench.models.ablation.base import ORIGIN, Base, Built
from steadybench.models.ablation.settings import ATTENTION_KINDS
from steadybench.models.architecture import Architecture
from steadybench.models.readers import huggingface
from steadybench.models.readers.hf_families import FAMILIES
from steadybench.models.readers.hf_support import QUANTISATION_KEYS, require_decoder
from steadybench.models.readers.options import MAX_BLOCKS, Options
from steadybench.models.source import HUGGINGFACE

DIM, HEADS, KV_HEADS, HEAD_SIZE = "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim"
MLP, EXPERT_MLP = "intermediate_size", "moe_intermediate_size"
# The names of most families. Their `synonyms` and `_RENAMED` give the others.
FRIENDLY = {
    **{"dim": DIM, "n_heads": HEADS, "kv_heads": KV_HEADS, "head_size": HEAD_SIZE},
    **{"mlp_dim": MLP, "expansion": MLP, "num_blocks": "num_hidden_layers"},
    **{"max_context": "max_position_embeddings", "weight_tying": "tie_word_embeddings"},
    **{"n_experts": "num_experts", "top_k": "num_experts_per_tok", "activation": "hidden_act"},
    **{"down_dim_q": "q_lora_rank", "down_dim_kv": "kv_lora_rank", "rope_dim": "qk_rope_head_dim"},
    "attention": "attention",
}
_RENAMED = {
    "gpt2": {MLP: "n_inner", "hidden_act": "activation_function"},
    **{name: {"hidden_act": "hidden_activation"} for name in ("gemma2", "gemma3_text")},
}
# Of training, sampling and saving.
OF_NO_MODEL = re.compile(
    r".*(drop(out)?|_token_id|_coef|_noise)|(torch_)?dtype|initializer_range|use_cache|output_.*|pretraining_tp|"
    r".*_implementation|architectures|transformers_version"
)
# Random weights are plain floats of a causal model, whatever the base was saved from.
_DROPPED = (*QUANTISATION_KEYS, "architectures", "auto_map", "transformers_version")
# In transformers these refuse a width that is no multiple of the heads, even with a `head_dim`.
_WHOLE_HEADS = ("llama", "gemma2", "gemma3_text", "deepseek_v2")
# DeepSeek-V2 without experts is one of these with MLA, given the same values of `_BESIDE_ATTENTION`.
_LIKE_DEEPSEEK = ("llama", "mistral", "qwen2", "qwen3")
_BESIDE_ATTENTION = (
    *("vocab_size", DIM, HEADS, MLP, "num_hidden_layers", "max_position_embeddings", "hidden_act"),
    *("rms_norm_eps", "tie_word_embeddings", "rope_theta", "rope_scaling", "rope_parameters"),
    *("attention_bias", "mlp_bias", "bos_token_id", "eos_token_id"),
)
_PHI3_PAD_TOKEN = 32000  # its default


def _architecture(values: dict[str, Any]) -> Architecture | None:
    require_decoder(ORIGIN, values)
    try:
        return huggingface.architecture(ORIGIN, values)
    except Unsupported:
        return None


def _scaled(size: int, dim: int, base_dim: int) -> int:
    """Exactly, or else to a round width nearby: kernels are slower at odd ones."""
    whole, rest = divmod(size * dim, base_dim)
    step = 32 if whole >= 512 else 8
    return max(round(whole / step), 1) * step if rest else whole


def _continued(kinds: list[Any], length: int) -> list[Any]:
    """By its shortest repeating pattern."""
    period = next(n for n in range(1, len(kinds) + 1) if kinds[n:] == kinds[:-n])
    return list(itertools.islice(itertools.cycle(kinds[:period]), length))


class HuggingFaceBase(Base):
    format = HUGGINGFACE

    def __init__(self, values: Json) -> None:
        if isinstance(text := values.get("text_config"), dict):  # only the language model is timed
            own_type = "gemma3_text" if values["model_type"] == "gemma3" else values["model_type"]
            values = {"model_type": own_type, **text}
        self.model_type = str(values["model_type"]).strip().lower()
        self._family = FAMILIES.get(self.model_type)
        self._synonyms = dict(self._family.synonyms if self._family else {})
        self.values = {
            self._synonyms.get(key, key): value
            for key, value in {**values, "model_type": self.model_type}.items()
            if not (key in _DROPPED or key.startswith("_"))
        }
        self._defaults = dict(self._family.defaults if self._family else {})
        if self.model_type == "gpt2":
            self._defaults |= {"n_embd": 768, "n_head": 12}
        self._base = Options(ORIGIN, self._defaults | self.values)
        self._drop_implied_layer_types()

    def _drop_implied_layer_types(self) -> None:
        """transformers saves the list that it worked out, which would then overrule the keys behind it."""
        rest = {key: value for key, value in self.values.items() if key != "layer_types"}
        try:
            if (model := _architecture(self.values)) and model == _architecture(rest):
                self.values = rest
        except BenchmarkError:
            return  # each combination says what is wrong

    def own_key(self, key: str) -> str:
        if self._family is None:
            return key
        if FRIENDLY.get(key) == MLP and self._has_narrow_experts():
            return EXPERT_MLP
        usual = FRIENDLY.get(key, key)
        return self._synonyms.get(usual) or _RENAMED.get(self.model_type, {}).get(usual, usual)

    def _has_narrow_experts(self) -> bool:
        dense = self._base.integer("first_k_dense_replace", 0, least=0)
        return EXPERT_MLP in self._defaults and dense < self._base.integer("num_hidden_layers", MAX_BLOCKS)

    def known_keys(self) -> Iterable[str]:
        own = (*FRIENDLY, *self._family.sizes, *self._defaults) if self._family else ()
        return [key for key in (*self.values, *own) if not OF_NO_MODEL.fullmatch(key)]

    def advice(self, key: str) -> str | None:
        if self._family is None and key not in self.values:
            return f"`xla` has no `model_type: {self.model_type:.40}`, so vary its own keys, and give each in the base."
        if key in ("ffn", "norm", "pos_encoding"):
            return "A Hugging Face family has no choice of it, but a DantinoX base has."
        return None

    def reads(self, key: str, changes: Json, built: Built) -> bool:
        if built.model is None:  # there is no telling, so a key of the base is taken on trust
            known = self.own_key(key) in self.values or (self._family and key in FRIENDLY)
            return bool(known) and not OF_NO_MODEL.fullmatch(key)
        return super().reads(key, changes, built)

    def build(self, changes: Json) -> Built:
        if "model_type" in changes:
            rest = {key: value for key, value in changes.items() if key != "model_type"}
            return HuggingFaceBase(self.values | {"model_type": changes["model_type"]}).build(rest)
        friendly = Options(ORIGIN, {key: changes[key] for key in FRIENDLY if key in changes and self._family})
        asked = {self.own_key(key): value for key, value in changes.items()}
        kind = friendly.word("attention", choices=ATTENTION_KINDS) if friendly.has("attention") else None
        if kind:
            del asked["attention"]
        filled = self._sizes(asked, friendly, kind)
        values = self._fitted(self.values | asked | filled, asked)
        adjusted = self._differing({key: value for key, value in filled.items() if key not in asked})
        model = _architecture(values)
        if kind and model and (kind == "mla") != bool(model.latent):
            filled = self._with_latent(values, model, kind)
            values = {
                key: each for key, each in (self._defaults | values).items() if key in _BESIDE_ATTENTION
            }
            values, model = values | filled, _architecture(values | filled)
            shown = ("model_type", "q_lora_rank", "kv_lora_rank", "qk_rope_head_dim")
            adjusted |= self._differing({key: filled[key] for key in shown if key not in asked})
        if kind in ("gqa", "mqa") and model and model.attention_type != "GQA":
            raise BenchmarkError(f"a {self.model_type} model has only `mha`.")
        return Built(values, adjusted, model)

    def _sizes(self, asked: Json, friendly: Options, kind: str | None) -> dict[str, int]:
        """Those that follow from the changes. `dim` scales the whole block; `hidden_size` only the heads' size."""
        base, config = self._base, Options(ORIGIN, {**self._base.values, **asked})
        dim_key, heads_key = self.own_key(DIM), self.own_key(HEADS)
        if not (self._family or (config.has(dim_key) and config.has(heads_key))):
            return {}
        dim, heads = config.integer(dim_key), config.integer(heads_key)
        base_dim, base_heads = base.integer(dim_key, dim), base.integer(heads_key, heads)
        sizes: dict[str, int] = {}
        if friendly.has("dim"):
            widths = {self.own_key(MLP), EXPERT_MLP}.difference(asked)
            sizes = {
                key: _scaled(base.integer(key), dim, base_dim) for key in sorted(widths) if base.has(key)
            }
            if heads_key not in asked:
                each = split(base_dim, base_heads, "the number of heads")
                sizes[heads_key] = heads = split(dim, each, "the base's width for each head")
        if friendly.has("expansion"):
            sizes[self.own_key("expansion")] = max(round(friendly.positive("expansion") * dim), 1)

        has_latent = "kv_lora_rank" in self._defaults
        follows = base.has(HEAD_SIZE) and base.integer(HEAD_SIZE) * base_heads == base_dim
        if follows and HEAD_SIZE not in asked and not has_latent:
            sizes[HEAD_SIZE] = split(dim, heads, "the number of heads")
        elif self.model_type in _WHOLE_HEADS or not (config.has(HEAD_SIZE) or has_latent):
            split(dim, heads, "the number of heads")

        if has_latent or kind == "mla":
            return sizes | {KV_HEADS: heads}
        if self.model_type == "gpt2" or not (self._family or config.has(KV_HEADS)):
            return sizes
        grouped = base.integer(KV_HEADS) if base.has(KV_HEADS) else base_heads
        of_base = in_proportion(grouped, base_heads, heads) if heads_key in sizes else grouped
        varied = config.integer(KV_HEADS, heads) if KV_HEADS in asked else None
        is_unfit = KV_HEADS not in self.values and base_heads % grouped
        if is_unfit and not (kind or varied) and heads % of_base:
            raise BenchmarkError(
                f"a {self.model_type} model has {grouped} key/value heads by default, which {heads} query heads "
                f"cannot share. Give `{KV_HEADS}` in the base."
            )
        is_open = grouped == base_heads or (kind and is_unfit)
        count = kv_heads_for(kind, heads, varied, None if is_open else of_base)
        return sizes | ({KV_HEADS: count} if config.has(KV_HEADS) or count != heads else {})

    def _fitted(self, values: dict[str, Any], asked: Json) -> dict[str, Any]:
        """With what would contradict the changes brought into line. No time depends on these."""
        config, fitted = Options(ORIGIN, values), dict(values)
        kinds = values.get("layer_types")
        if kinds and isinstance(kinds, list) and "num_hidden_layers" in asked and "layer_types" not in asked:
            fitted["layer_types"] = _continued(kinds, config.integer("num_hidden_layers", most=MAX_BLOCKS))
        if isinstance(rope := values.get("rope_parameters"), dict):
            fitted["rope_parameters"] = {key: asked.get(key, value) for key, value in rope.items()}
        pad = values.get("pad_token_id", _PHI3_PAD_TOKEN if self.model_type == "phi3" else None)
        if isinstance(pad, int) and config.has("vocab_size") and pad >= config.integer("vocab_size"):
            fitted["pad_token_id"] = None
        return fitted

    def _with_latent(self, values: Json, model: Architecture, kind: str) -> dict[str, Any]:
        """The keys that make a DeepSeek-V2 of it, since no other family has MLA."""
        if kind != "mla":
            raise BenchmarkError(f"a {self.model_type} model has only `mla`. Take a Llama as the base.")
        if self.model_type not in _LIKE_DEEPSEEK or any(model.windows):
            raise BenchmarkError(
                f"this {self.model_type} model has no form with MLA. Take a Llama or a DantinoX config as the base."
            )
        config, usual = Options(ORIGIN, values), latent_sizes(model.dim, model.head_size)
        split(model.dim, model.n_heads, "the number of heads")
        return {
            **{"model_type": "deepseek_v2", KV_HEADS: model.n_heads, "mlp_bias": "mlp" in model.biases},
            **{FRIENDLY[key]: config.integer(FRIENDLY[key], size) for key, size in usual.items()},
            **{key: config.integer(key, model.head_size) for key in ("qk_nope_head_dim", "v_head_dim")},
            "first_k_dense_replace": model.num_blocks,
            "num_experts_per_tok": 1,  # no block has experts, but llama.cpp aborts if this is unset
        }
