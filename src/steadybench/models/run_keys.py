"""Whether a DantinoX config describes the model that its writer meant. Without weights, nothing else would tell."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.text import read_text, read_yaml
from steadybench.models import lookalikes
from steadybench.models.configs import setting_name
from steadybench.models.weight_files import some

# The names of a model-only config, and the trainers' for the same.
MODEL_ONLY_KEYS = {
    "attention": "attention_type",
    "norm": "norm_type",
    "rope_scale": "rope_scale_factor",
    "top_k": "top_k_mlp",
}
SHORT_NAMES = (*MODEL_ONLY_KEYS, "ffn", "pos_encoding")
_SIZES = (
    "dim n_heads head_size kv_heads num_blocks vocab_size max_context expansion context_window down_dim_q "
    "down_dim_kv rope_dim n_experts top_k_mlp top_k moe_latent_dim lora_rank"
)
_CHOICES = (
    "attention_type attention mla ffn use_moe moe_latent norm_type norm pos_encoding use_rotary_pos absolute_pos "
    "trainable_pos rope_scale_factor rope_scale sliding_window no_sink differential lambda_init use_swiglu "
    "activation weight_tying use_lora lora_targets causal paradigm model_type"
)
# Of training, sampling and other paradigms, in any release.
_OTHERS = (
    "alpha_balance batch_size bottleneck_dim cfg_scale_max cfg_scale_min dataset_config dataset_name "
    "dataset_source dataset_split dataset_text_field decoder_noise_scale decoder_pmean decoder_pstd "
    "denoiser_noise_scale denoiser_pmean denoiser_prob denoiser_pstd diffusion_steps dropout dropout_rate "
    "elf_cfg_scale elf_n_steps embed_dim embed_pooling embed_temperature epochs eval_iters flow_cfg_scale "
    "flow_n_steps grad_accum grad_clip gradient_checkpointing inference inference_mode init_from log_file "
    "lora_alpha lora_dropout lr lr_schedule mask_token_id max_seq_len max_train_tokens model_dim "
    "moe_balance_coeff n_devices noise_schedule num_cfg_tokens num_mode_tokens num_sampling_steps "
    "num_time_tokens optimizer patience sde_gamma seed self_cond_prob streaming summary_file t5_model_name "
    "time_emb_dim tokenizer_path tokenizer_type tp_size use_bf16 use_flash use_flash_attention "
    "use_linear_attention val_every val_frac warmup_steps"
)
ARCHITECTURE = (*_SIZES.split(), *_CHOICES.split())
KNOWN = frozenset((*ARCHITECTURE, *_OTHERS.split()))
_OF_FLOW_MATCHING = {"embed_dim": "dim", "max_seq_len": "max_context"}
# Sizes of parts that are left out unless one of these keys asks for them.
_SWITCHES = {
    **dict.fromkeys(("n_experts", "top_k", "top_k_mlp"), ("use_moe", "ffn")),
    **dict.fromkeys(("down_dim_q", "down_dim_kv", "rope_dim"), ("mla", "attention", "attention_type")),
    "context_window": ("sliding_window",),
    "moe_latent_dim": ("moe_latent",),
    "lora_rank": ("use_lora",),
}
# With a point between the thousands, 32.000 would pass for 32.
_THOUSANDS = re.compile(
    rf"(?im)^[^#\n]*?\b({_SIZES.replace(' ', '|')})[\"']?:[ \t\"']+(\d{{1,3}}\.000)(?![\w.])"
)


def is_model_only(values: Mapping[str, Any]) -> bool:
    """A full config may use `top_k` for sampling, so the short names count only without one."""
    short_names = ("attention", "ffn", "norm", "pos_encoding")
    return values.get("model_type") is None and any(isinstance(values.get(key), str) for key in short_names)


def of_flow_matching(values: Mapping[str, Any]) -> dict[str, str]:
    """Its keys that stand where one of a causal model is missing, each with that key."""
    return {key: ours for key, ours in _OF_FLOW_MATCHING.items() if key in values and ours not in values}


def review(path: Path, values: Mapping[str, Any]) -> list[str]:
    """Notes on a config without weights. A BenchmarkError if it would time another model than was meant."""
    if "model_dim" in values:  # flow matching, which is skipped
        return []
    _require_all_read(path, values)
    if dotted := _THOUSANDS.search(read_text(path)):
        raise BenchmarkError(f"{path}: `{dotted[1]}: {dotted[2]}` is ambiguous. Write it in plain digits.")
    unknown = [key for key in values if key not in KNOWN]
    mistaken = lookalikes.meant(unknown, ARCHITECTURE)
    mistaken |= of_flow_matching(values)
    if not is_model_only(values):
        names = MODEL_ONLY_KEYS | {"ffn": "use_moe", "pos_encoding": "use_rotary_pos"}
        mistaken |= {key: full for key, full in names.items() if key in values and full not in values}
        if not values.get("use_moe"):  # then it can only be for sampling
            mistaken.pop("top_k", None)
    # One that repeats the right key's value describes the same model.
    lookalikes.refuse(
        path, {key: right for key, right in mistaken.items() if values[key] != values.get(right, ())}
    )
    notes = [f"DantinoX does not know {some([f'`{key:.60}`' for key in unknown], 10)}"] if unknown else []
    notes += [
        f"`{key}` has no effect without `{switches[0]}: true`"
        for key, switches in _SWITCHES.items()
        if key in values and values.keys().isdisjoint(switches) and (key != "top_k" or is_model_only(values))
    ]
    kind = str(values.get("attention", values.get("attention_type"))).lower()
    if kind == "gqa" and values.get("kv_heads") is None:
        notes.append("`gqa` without `kv_heads` is plain multi-head attention")
    if kind == "mha" and values.get("kv_heads") not in (None, values.get("n_heads", 16)):
        notes.append("`kv_heads` has no effect with `mha`")
    return notes


def _require_all_read(path: Path, values: Mapping[str, Any]) -> None:
    """Sections hide what is outside them, below them or given again."""
    content = read_yaml(path)
    if not any(isinstance(value, dict) for value in content.values()):
        return
    unread = {}
    for names, value in _settings(content):
        if len(names) != 2 or (names[-1] in ARCHITECTURE and value != values.get(names[-1])):
            unread[names[-1]] = ".".join(names)
    if lost := lookalikes.meant([key for key in unread if key not in _OTHERS.split()][:100], ARCHITECTURE):
        raise BenchmarkError(
            f"{path}: DantinoX would not read {some([f'`{unread[key]:.100}`' for key in lost], 10)}, so another "
            "model would be timed. Give each key once, and put either all keys or none directly in sections."
        )


def _settings(
    section: Mapping[Any, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _settings(value, (*path, setting_name(key)))
        else:
            yield (*path, setting_name(key)), value
