"""A DantinoX config as the base of a sweep."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from steadybench.measure.suite import Json
from steadybench.models import run_keys
from steadybench.models.ablation.attention import in_proportion, kv_heads_for, latent_sizes, split
from steadybench.models.ablation.base import ORIGIN, Base, Built
from steadybench.models.ablation.settings import ATTENTION_KINDS
from steadybench.models.readers import dantinox_config
from steadybench.models.readers.dantinox_config import DIM, HEADS, MLP_DIM_KEY
from steadybench.models.readers.options import Options
from steadybench.models.source import DANTINOX

VOCAB_SIZE = 1024  # the demos'; DantinoX takes it from a tokenizer
_SAME_AS = run_keys.MODEL_ONLY_KEYS | {"mla": "attention_type", "ffn": "use_moe", "expansion": "mlp_dim"}
_NEEDS = {
    **dict.fromkeys(("n_experts", "top_k_mlp", "moe_latent"), "ffn: moe"),
    **dict.fromkeys(("down_dim_q", "down_dim_kv", "rope_dim"), "attention: mla"),
    "lora_targets": "use_lora: true",
    "context_window": "sliding_window: true",
    "moe_latent_dim": "moe_latent: true",
    "lambda_init": "differential: true",
    "activation": "use_swiglu: false",
    "rope_scale_factor": "pos_encoding: rotary",
}
KEYS = (*run_keys.ARCHITECTURE, "mlp_dim")


def _in_full_names(values: Json) -> dict[str, Any]:
    named = dantinox_config.in_full_names(Options(ORIGIN, values))
    return {key: value for key, value in named.items() if key in KEYS and key not in run_keys.SHORT_NAMES}


def _kind(config: Options) -> str | None:
    kind = config.word("attention_type", "auto", ("auto", *ATTENTION_KINDS))
    return kind if kind != "auto" else "mla" if config.flag("mla", False) else None


class DantinoxBase(Base):
    format = DANTINOX

    def __init__(self, values: Json) -> None:
        self.values = {key: value for key, value in _in_full_names(values).items() if value is not None}

    def own_key(self, key: str) -> str:
        return _SAME_AS.get(key, key)

    def known_keys(self) -> Iterable[str]:
        return KEYS

    def advice(self, key: str) -> str | None:
        switch = _NEEDS.get(self.own_key(key))
        return f"It needs `{switch}`, in the base or in `vary`." if switch else None

    def build(self, changes: Json) -> Built:
        asked = _in_full_names(changes)
        values = self.values | asked
        if "mla" in asked:
            values["attention_type"] = "auto"
        if "expansion" in asked:
            values.pop("mlp_dim", None)
        config, varied = Options(ORIGIN, values), Options(ORIGIN, asked)
        sizes = self._head_sizes(config, varied)
        dim, heads = sizes["dim"], sizes["n_heads"]
        kind, kv_heads = self._attention(config, varied, heads)

        filled: dict[str, Any] = {} if config.has("vocab_size") else {"vocab_size": VOCAB_SIZE}
        filled |= {key: size for key, size in sizes.items() if config.has(key) or key == "n_heads"}
        if dim != config.integer("dim", DIM):
            filled["dim"] = dim
        if kv_heads != heads or config.has("kv_heads"):
            filled["kv_heads"] = kv_heads
        if kind == "mla" and _kind(Options(ORIGIN, self.values)) != "mla":
            filled |= {k: size for k, size in latent_sizes(dim, dim // heads).items() if not config.has(k)}
        if not (config.has("mlp_dim") or (expansion := config.positive("expansion", 4)).is_integer()):
            filled["mlp_dim"] = max(round(expansion * dim), 1)

        values = values | filled | {"attention_type": kind}
        values.pop("mla", None)
        if Options(ORIGIN, values).has("mlp_dim"):
            values[MLP_DIM_KEY] = Options(ORIGIN, values).integer("mlp_dim")
            values = {key: value for key, value in values.items() if key not in ("mlp_dim", "expansion")}
        final = dantinox_config.run_options(ORIGIN, values)
        if not final.flag("use_swiglu", True):  # DantinoX takes GELU for a name that it does not know
            final.word("activation", "gelu", (*dantinox_config.ACTIVATIONS, "swish"))
        adjusted = self._differing({key: value for key, value in filled.items() if key not in asked})
        return Built(values, adjusted, dantinox_config.untrained_architecture(final))

    def _head_sizes(self, config: Options, varied: Options) -> dict[str, int]:
        """`dim` is the product of the other two. One that is not varied gives way: the heads, if a size is set."""
        dim = config.integer("dim", DIM)
        if any(
            each.has("n_heads") and each.has("head_size") and not each.has("dim") for each in (varied, config)
        ):
            dim = config.integer("n_heads") * config.integer("head_size")
        resized = varied.has("dim") or varied.has("head_size") or not config.has("n_heads")
        if config.has("head_size") and resized and not varied.has("n_heads"):
            heads = split(dim, config.integer("head_size"), "the head size")
        else:
            heads = config.integer("n_heads", HEADS)
        size = split(dim, heads, "the number of heads")
        if varied.has("head_size") or not (resized or varied.has("n_heads")):
            size = config.integer("head_size", size)  # the reader refuses three that disagree
        return {"dim": dim, "n_heads": heads, "head_size": size}

    def _attention(self, config: Options, varied: Options, heads: int) -> tuple[str, int]:
        """(`attention_type`, `kv_heads`)."""
        base, kind = Options(ORIGIN, self.values), _kind(config)
        base_heads = base.integer("n_heads") if base.has("n_heads") else None
        grouped = base.integer("kv_heads") if base.has("kv_heads") else None
        asked = varied.integer("kv_heads") if varied.has("kv_heads") else None
        # A count that is given wins over the base's word for it.
        if not varied.has("attention_type") and kind != "mla" and (asked or (grouped and kind == "gqa")):
            kind = None
        if grouped == base_heads:
            grouped = None
        elif grouped and base_heads and not varied.has("n_heads"):
            grouped = in_proportion(grouped, base_heads, heads)
        count = kv_heads_for(kind, heads, asked, grouped)
        return "mla" if kind == "mla" else "gqa" if count < heads else "mha", count
