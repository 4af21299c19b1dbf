"""Which key of an architecture a key that nothing reads was meant to be."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path

from steadybench.errors import BenchmarkError

# What model libraries call the same setting.
_SYNONYMS = [
    group.split()
    for group in (
        "num_blocks num_layers num_hidden_layers num_decoder_layers transformer_layers transformer_blocks depth",
        "dim hidden_size d_model n_embd hidden_dim embed_dim embedding_dim embedding_size model_size width",
        "n_heads num_attention_heads attn_heads query_heads q_heads",
        "kv_heads num_key_value_heads n_head_kv num_query_groups kv_groups n_local_heads",
        "head_size head_dim d_head dim_head d_kv",
        "max_context max_position_embeddings n_positions max_seq_len max_sequence_length max_seq_length "
        "context_length context_size context max_context_length block_size seq_len n_ctx max_len max_ctx ctx_len",
        "expansion intermediate_size n_inner d_ff ffn_dim ffn_hidden_size mlp_dim mlp_ratio ffn_mult "
        "expansion_factor expansion_ratio",
        "vocab_size n_vocab vocabulary_size",
        "n_experts num_local_experts n_routed_experts moe_experts expert_count",
        "top_k_mlp num_experts_per_tok experts_per_token active_experts moe_top_k",
        "weight_tying tie_word_embeddings tie_embeddings tie_weights",
        "activation hidden_act activation_function act_fn",
        "context_window window window_size sliding_window_size",
        "down_dim_kv kv_lora_rank latent_dim",
        "down_dim_q q_lora_rank",
        "rope_dim qk_rope_head_dim rotary_dim",
        "pos_encoding positional_encoding position_embedding_type pos_emb use_rope",
        "attention_type attn attn_type gqa mqa mha",
        "norm_type normalization rmsnorm layernorm",
    )
]
_LIKENESS = 0.8
# Published config.json files have these from older code, or for sampling. No time depends on them.
_LEFT_OVER = ("max_length", "max_sequence_length", "n_ctx", "seq_length")
# Near a key only by chance.
_PLAIN_WORDS = ("mode", "model", "data", "date", "dir", "form", "log", "top_p", "norm_eps", "layer_norm_eps")


def _stem(key: str) -> str:
    words = re.sub(r"^(n|num|nb|number_of|use|is)[_\- ]|^num", "", key.lower())
    return re.sub(r"[\W_]", "", words).removesuffix("s")


def _likeness(a: str, b: str) -> float:
    if abs(len(a) - len(b)) > len(b):
        return 0.0
    ratio = SequenceMatcher(None, a, b).ratio()
    # In a short word, one wrong letter or two swapped ones leave little in common.
    slip = len(a) == len(b) and (
        sum(x != y for x, y in zip(a, b, strict=True)) == 1 or sorted(a) == sorted(b)
    )
    return max(ratio, _LIKENESS) if slip else ratio


def synonyms(key: str) -> list[str]:
    return next((group for group in _SYNONYMS if _stem(key) in map(_stem, group)), [key])


def meant(keys: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Each of `keys` that resembles a known one, with the nearest."""
    spellings = [(_stem(each), each) for each in known]
    spellings += [(_stem(other), each) for _, each in spellings for other in synonyms(each)]
    found: dict[str, str] = {}
    for key in keys:
        if spellings and key not in _PLAIN_WORDS:
            stem = _stem(key)
            likeness, nearest = max(((_likeness(stem, s), each) for s, each in spellings), key=lambda x: x[0])
            found |= {key: nearest} if likeness >= _LIKENESS else {}
    return found


def refuse(path: Path, mistaken: dict[str, str]) -> None:
    if mistaken:
        pairs = ", ".join(f"`{key}` (did you mean `{right}`?)" for key, right in list(mistaken.items())[:10])
        unit = " `expansion` is a multiple of `dim`." if "expansion" in mistaken.values() else ""
        raise BenchmarkError(
            f"{path}: nothing reads {pairs}, so another model would be timed. Correct or remove each.{unit}"
        )


def require_sizes_as_meant(path: Path, unread: Iterable[str], unset: Iterable[str]) -> None:
    """For a config.json without weights, where many a key that nothing reads is harmless."""
    sizes = [key for key in unset if len(synonyms(key)) > 1]
    refuse(path, meant((key for key in unread if key not in _LEFT_OVER), sizes))
