"""The experts of Hugging Face configs, and how tokens are routed to them."""

from __future__ import annotations

from dataclasses import replace

from steadybench.models.architecture import Experts
from steadybench.models.readers.hf_support import unsupported
from steadybench.models.readers.options import MAX_EXPERTS, Options


def mixtral(config: Options) -> Experts:
    return _counts(config, "num_local_experts")


def qwen3(config: Options, blocks: int) -> Experts | None:
    listed, step = config.values.get("mlp_only_layers") or [], config.integer("decoder_sparse_step", 1)
    if not isinstance(listed, list) or any(type(index) is not int for index in listed):
        config.fail("`mlp_only_layers` must list numbers of layers, such as [0, 1].")
    dense = frozenset(index for index in range(blocks) if index in listed or (index + 1) % step)
    if len(dense) == blocks or config.integer("num_experts", least=0) == 0:
        return None
    return replace(
        _counts(config, "num_experts"),
        hidden_dim=config.integer("moe_intermediate_size"),
        dense_blocks=dense,
        normalised=config.flag("norm_topk_prob", False),
    )


def deepseek_v2(config: Options, blocks: int) -> Experts | None:
    """As in transformers, `norm_topk_prob` has no effect."""
    if (experts := _deepseek(config, blocks, "softmax")) is None:
        return None
    experts, method = replace(experts, normalised=False), config.word("topk_method", "greedy")
    if method not in ("greedy", "group_limited_greedy"):
        raise unsupported(config.path, config.values, f"`topk_method: {method}`")
    return experts if method == "greedy" else _grouped(config, experts, least=1)


def deepseek_v3(config: Options, blocks: int) -> Experts | None:
    if (experts := _deepseek(config, blocks, "sigmoid")) is None:
        return None
    if (method := config.word("topk_method", "noaux_tc")) != "noaux_tc":
        raise unsupported(config.path, config.values, f"`topk_method: {method}`")
    experts = replace(experts, scoring="sigmoid", normalised=config.flag("norm_topk_prob", False))
    return _grouped(config, experts, least=2)


def _counts(config: Options, key: str) -> Experts:
    count, chosen = config.integer(key, most=MAX_EXPERTS), config.integer("num_experts_per_tok")
    if chosen > count:
        config.fail(f"`num_experts_per_tok` ({chosen}) must not exceed `{key}` ({count}).")
    return Experts(count, chosen, biased=False)


def _deepseek(config: Options, blocks: int, scoring: str) -> Experts | None:
    first = config.integer("first_k_dense_replace", 0, least=0)
    if first >= blocks:
        return None
    if config.word("scoring_func", scoring) != scoring:
        raise unsupported(config.path, config.values, f"`scoring_func: {config.word('scoring_func')}`")
    if config.integer("moe_layer_freq", 1) != 1:
        raise unsupported(config.path, config.values, "`moe_layer_freq`")
    hidden = config.integer("moe_intermediate_size")
    return replace(
        _counts(config, "n_routed_experts"),
        hidden_dim=hidden,
        shared_dim=hidden * config.integer("n_shared_experts", 0, least=0, most=MAX_EXPERTS),
        dense_blocks=frozenset(range(first)),
        scale=config.positive("routed_scaling_factor", 1.0),
    )


def _grouped(config: Options, experts: Experts, least: int) -> Experts:
    """A group is ranked by its `least` best experts."""
    groups = config.integer("n_group", 1)
    chosen, size = config.integer("topk_group", groups, most=groups), experts.count // groups
    if experts.count % groups or size < least:
        config.fail(
            f"`n_group` ({groups}) must divide the {experts.count} experts into groups of {least} or more."
        )
    if chosen * size < experts.chosen:
        config.fail(
            f"`topk_group` ({chosen}) leaves fewer than `num_experts_per_tok` ({experts.chosen}) experts."
        )
    return replace(experts, groups=groups, chosen_groups=chosen)
