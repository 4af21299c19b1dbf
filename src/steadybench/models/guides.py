"""What the report says that the columns of the model tables mean."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pandas as pd

from steadybench.plugin.kinds import Engine
from steadybench.plugin.registry import installed
from steadybench.records.varied import VARIED, keys_in
from steadybench.report.page.guides import MEDIANS, PACED, TIMES, Guide

_VARIANT = ("checkpoint", "engine", "dtype", "settings")
COLUMNS = {
    "checkpoint": "The model's name.",
    "engine": "The library that ran it. `own` is the user's code, in `adapter`.",
    "settings": "The engine's settings that the config gave.",
    "varied": "The keys that the sweep of architectures varies. Each has a column.",
    "adjusted": "What else differs from the sweep's base, besides the varied keys.",
    "params_target_m": "The millions of parameters that the sweep matches its models to.",
    "params_off_pct": "How far above that target this model's count is, in percent.",
    "context": "Tokens in the prompt, or that a step attends over.",
    "batch_size": "Sequences in one call.",
    "tokens_per_s": "Tokens a second over all sequences, at the median time.",
    "weights": "`trained`, or `random`: the times are then real, but there is no loss.",
    "weights_file": "The file that was loaded.",
    "base_model": "For an adapter, the folder of its base model.",
    "adapter": "The user's Python file that loads and runs the model.",
    "val_loss": "The last validation loss in the training log. It compares only on the same data and vocabulary.",
    "type": "The attention: multi-head (`MHA`), grouped-query (`GQA`) or with a cached latent (`MLA`).",
    "moe": "Whether it is a mixture of experts.",
    "num_blocks": "Transformer blocks.",
    "dim": "The width of the residual stream.",
    "n_heads": "Query heads.",
    "kv_heads": "Key and value heads.",
    "max_context": "The most tokens that the model holds.",
    "down_dim_kv": "The width of MLA's cached latent.",
    "params_m": "Millions of parameters. A tied head counts once.",
    "active_params_m": "Millions of parameters, less the experts that a token does not choose.",
    "cache_values_per_token": "Numbers that one token adds to the KV cache, over all blocks.",
    "cache_kb_per_token": "What one token adds to the KV cache, in kB.",
    "theoretical_cache_mb": "The float32 KV cache of one sequence at `max_context`, in MB.",
    "kv_cache_mb": "The KV cache that this context and batch size need, in MB.",
    "kv_cache_allocated_mb": "The size of the KV cache's actual arrays, in MB.",
    "format": "The engine's own name for how the weights are stored.",
    "weights_mb": "The weights as stored, with their scales, in MB.",
    "bits_per_weight": "`weights_mb` over the parameters, in bits.",
    "cache_type": "The type of the cached keys and values.",
    "compute_type": "The type that the matrix products multiply in.",
    "check": "What the model's output was compared with when it was loaded. `own_pass` is only its own "
    "full pass, so a fault that both share is not found.",
    "xla_flops": "XLA's own estimate of `flops`. It counts a loop's body once.",
    "xla_bytes": "XLA's own estimate of `bytes`.",
    "attention": "The engine's way of computing attention.",
    "compile_mode": "The mode of `torch.compile`.",
    "weight_group_size": "How many quantised weights share a scale.",
}
_DETAILS = (
    *(
        "weights_file",
        "xla_*",
        "theoretical_cache_mb",
        "num_blocks",
        "dim",
        "n_heads",
        "kv_heads",
        "max_context",
    ),
    *("down_dim_kv", "cache_values_per_token", "varied"),
)
_QUALITY = {
    "bits_per_byte": "The bits that it needs for each byte of the text. Lower is better, whatever the tokenizer.",
    "perplexity": "e to the mean loss of a token. Lower is better. It compares only with the same tokenizer.",
    "kl": "The KL divergence from the float32 weights' prediction, in nats a token.",
    "top1": "The share of tokens, from 0 to 1, at which the first choice is that of the float32 weights.",
    "bits_per_byte_se": "The standard error of `bits_per_byte`.",
    "kl_se": "The standard error of `kl`.",
    "reference": "The checkpoint that a ready-made file was compared with.",
    "reference_perplexity": "The perplexity of the float32 weights.",
    "text": "The text that was scored.",
    "window": "The most tokens that a prediction could see.",
    "scored_tokens": "Tokens that `perplexity` is averaged over.",
    "scored_bytes": "Bytes that `bits_per_byte` is averaged over.",
    "max_loss": "The rise in perplexity that the config allows, in percent.",
}
_SUMMARY = {
    "run": "The model's name.",
    "status": "`wrong` if any output was wrong; else `ok` if any point was measured; else the first failure.",
    "failed_points": "How many of its points failed.",
    "prefill_tokens": "The prompt length behind `prefill_ms`.",
    "decode_context": "The longest context that was measured.",
    "batch_context": "The context of the batches.",
    "prefill_ms": "The median time for a prompt of `prefill_tokens`, in milliseconds.",
    "prefill_ms_*": "The median time for a prompt of that many tokens, in milliseconds.",
    "tps_*": "Decode tokens a second at that context, for one sequence, at the median time.",
    "tps_bs*": "Decode tokens a second in batches of that size, at the median time.",
    "steady_prefill_ms_*": "The paced time for a prompt of that many tokens, in milliseconds. Rank by it.",
    "steady_tps_*": "Paced decode tokens a second at that context, for one sequence. Rank by it.",
    "steady_tps_bs*": "Paced decode tokens a second in batches of that size. Rank by it.",
    "relative_prefill_*": "The time for a prompt of that many tokens, over the pacer's.",
    "relative_decode_*": "The time of a decode step at that context, over the pacer's.",
    "relative_batch_*": "The time of a step in batches of that size, over the pacer's.",
    "max_batch_survived": "The largest batch that ran.",
    "decode_gflops": "10⁹ floating-point operations in a step at `decode_context`, by formula.",
    "prefill_gflops": "10⁹ floating-point operations for a prompt of `prefill_tokens`, by formula.",
    "xla_decode_gflops": "XLA's own estimate of `decode_gflops`.",
    "xla_prefill_gflops": "XLA's own estimate of `prefill_gflops`.",
    "decode_arith_int": "Floating-point operations for each byte moved, in that step.",
    "prefill_arith_int": "Floating-point operations for each byte moved, for that prompt.",
    "decode_tflops_s": "10¹² floating-point operations a second, reached at `decode_context`.",
}
_LIMITS = {
    "memory_budget_mb": "The room for the weights and the KV cache, in MB.",
    "latency_limit_ms": "The longest that a sequence may wait for a token, in milliseconds.",
    "memory_mb": "The weights and the KV cache at `batch_size`, in MB.",
}
_SERVING = {
    "batch_size": "The best measured batch within both limits.",
    "tokens_per_s": "That batch's decode tokens a second, at the median time.",
    "steady_tokens_per_s": "That batch's paced decode tokens a second. Rank by it.",
    "latency_ms": "The median time of that batch's step, in milliseconds.",
    "limited_by": "Why the next batch size is not the answer.",
    "leaves_out": "What these figures do not count.",
    "estimate": "`interpolated` or `extrapolated`, if a size that was not measured looks better.",
    "estimated_batch_size": "That size.",
    "estimated_tokens_per_s": "Its estimated tokens a second.",
    "estimated_latency_ms": "Its estimated time for a step, in milliseconds.",
    "estimated_memory_mb": "Its estimated memory, in MB.",
}
_WAITS = {"ttft": "for its first token", "token": "for each later token", "request": "for its whole answer"}
_CAPACITY = {
    "prompt_tokens": "Tokens in a request's prompt.",
    "output_tokens": "Tokens in its answer.",
    "ttft_limit_ms": "The longest that a request may wait for its first token, in milliseconds.",
    "estimate": "`simulated`: the figures come from a simulation that is fed with measured times.",
    "users": "The mean number of people who wait for an answer or receive one, at `requests_per_s`.",
    "requests_per_s": "The highest rate of random arrivals at which 95% of requests keep each limit. Rank by it.",
    "limited_by": "What a higher rate would run into: the limit on `ttft`, on each token's `latency` or on "
    "`memory`; `throughput`, at 90% of saturation; the model's `context`; or `end of sweep`, as no larger batch "
    "was measured.",
    **{
        f"{name}_ms": f"The median that a request waits {wait}, in milliseconds."
        for name, wait in _WAITS.items()
    },
    **{
        f"{name}_p*_ms": f"That percentile of a request's wait {wait}, in milliseconds."
        for name, wait in _WAITS.items()
    },
    **{
        f"idle_{name}_ms": f"A request's wait {wait} on an idle server, in milliseconds."
        for name, wait in _WAITS.items()
    },
    "output_tokens_per_s": "Tokens of answers a second, at `requests_per_s`.",
    "load_pct": "`requests_per_s` in percent of the rate that would saturate the server.",
    "batch_size": "The most sequences to run at once.",
    "times_error_pct": "Half the 95% interval of the measured times, in percent: the prefill's or a typical "
    "step's, whichever is wider.",
    "times": "Whether the simulation used `steady` or `median` times.",
}
_TRAIN = {
    "context": "Tokens in each sequence.",
    "flops": "Floating-point operations of the forward and backward passes, by formula.",
    "state_mb": "The weights, their gradients and AdamW's two moments, in MB.",
    "gradient_error": "The gradients' relative error in their check: the largest over all kinds of weight.",
}
_BREAKDOWN = {
    "attention_ms": "The part of a step in attention, with its projections, in milliseconds.",
    "feed_forward_ms": "The part in the feed-forward layers or experts, in milliseconds.",
    "head_ms": "The part in the output head, in milliseconds.",
    "rest_ms": "All else in the step, in milliseconds.",
    "pct_of_step": "The sum of the parts, in percent of the timed step. Far from 100, do not trust them.",
    "profiler_pct": "What was taken off the parts as the profiler's own time, in percent of the timed step.",
}
_RATES = (*PACED, *MEDIANS, "tokens_per_s")
_GUIDES = (
    Guide("prefill", "Reading one prompt.", figures=_RATES),
    Guide("decode", "One new token for one sequence.", figures=_RATES),
    Guide("batch", "One new token for each sequence of a batch.", figures=_RATES),
    Guide("requests", "The prefills and steps that a served request needs.", figures=_RATES),
    Guide(
        "train",
        "One step of forward, backward and AdamW.",
        _TRAIN,
        (*_RATES, "pct_of_peak_compute", "peak_memory_mb"),
    ),
    Guide("breakdown", "Where a decode step's time goes.", _BREAKDOWN, ("median_ms", *_BREAKDOWN, *TIMES)),
    Guide(
        "quality",
        "How well each variant predicts a text.",
        _QUALITY,
        ("perplexity", "bits_per_byte", "kl", "top1"),
    ),
    Guide(
        "summary",
        "All speeds of a variant in one row. Their intervals are in the suites' own tables.",
        _QUALITY | _SUMMARY,
        ("steady_tps_*", "steady_*", "tps_*", "prefill_ms*", "relative_*_*"),
        ("checkpoint", "*_gflops", "*_arith_int", "decode_tflops_s"),
        ("run", *_VARIANT[1:]),
    ),
    Guide(
        "serving",
        "The best measured batch within the limits. Prefill and queueing are not counted.",
        _LIMITS | _SERVING,
        (
            "steady_tokens_per_s",
            "tokens_per_s",
            "batch_size",
            "steady_ms",
            "latency_ms",
            "ci_*",
            "limited_by",
        ),
        ("leaves_out",),
        (*_VARIANT, "memory_budget_mb", "latency_limit_ms"),
    ),
    Guide(
        "capacity",
        "Estimates of the requests that each variant can serve within the limits.",
        _LIMITS | _CAPACITY,
        ("users", "requests_per_s", "ttft_ms", "token_ms", "request_ms", "limited_by", "estimate"),
        naming=(
            *_VARIANT,
            "prompt_tokens",
            "output_tokens",
            "ttft_limit_ms",
            "latency_limit_ms",
            "memory_budget_mb",
        ),
        caveat="The figures of `capacity` are estimates from a simulation, not measurements.",
    ),
)


def _swept(table: pd.DataFrame) -> dict[str, str]:
    keys = keys_in(table[VARIED])
    return dict.fromkeys(keys, "A key of the model's config that the sweep varies: this row's value.")


def _random_weights(table: pd.DataFrame) -> str:
    if "weights" not in table or not (is_random := table["weights"] == "random").any():
        return ""
    share = "The" if is_random[table["weights"].isin(["random", "trained"])].all() else "Some"
    return f"{share} models have random weights (†): their times are real, but say nothing of quality."


def guides(tables: Mapping[str, pd.DataFrame]) -> Iterator[Guide]:
    """Also for a table that is absent."""
    settings = {
        name: f"A setting of {engine.name}, as it was in effect ({setting.help})."
        for engine in installed(Engine).working.values()
        for name, setting in engine.settings.items()
    }
    timed = [tables[guide.table] for guide in _GUIDES if guide.table in tables]
    random = _random_weights(
        pd.concat([table[["weights"]] for table in timed if "weights" in table] or [pd.DataFrame()])
    )
    for guide in _GUIDES:
        table = tables.get(guide.table, pd.DataFrame())
        swept = _swept(table) if VARIED in table else {}
        yield replace(
            guide,
            columns={**settings, **COLUMNS, **swept, **guide.columns},
            details=[name for name in (*_DETAILS, *guide.details) if name not in swept],
            caveat=guide.caveat or random,
        )
