"""The tables and plots that are made from the tables of several suites, or of the model suites."""

from steadybench.files.settings import Schema, Setting, list_of, positive_number
from steadybench.measure.suite import Derived

_MODELS = ("prefill", "decode", "batch")
_WITH_KNOWN_WORK = (*_MODELS, "sparse", "matmul", "hat", "cases")
_AMOUNTS = list_of(positive_number)

SETTINGS: Schema = {
    "serving": {
        "memory_budget_mb": Setting([4000.0], _AMOUNTS, "room for the weights and the KV cache"),
        "latency_limit_ms": Setting([100.0], _AMOUNTS, "the longest that a sequence may wait for a token"),
    }
}

TABLES = (
    Derived("summary", "steadybench.models.summary:summary_table", _MODELS),
    Derived("serving", "steadybench.models.serving:serving_table", ("batch",), section="serving"),
)

PLOTS = (
    Derived("decode_scaling", "steadybench.models.plots:decode_scaling", ("decode",)),
    Derived("prefill_scaling", "steadybench.models.plots:prefill_scaling", ("prefill",)),
    Derived("batch_scaling", "steadybench.models.plots:batch_scaling", ("batch",)),
    Derived("kv_cache", "steadybench.models.plots:kv_cache", ("decode",)),
    Derived("pareto", "steadybench.models.plots:pareto", ("decode",)),
    Derived("devices", "steadybench.models.plots:devices", _MODELS),
    Derived("roofline", "steadybench.report.roofline:roofline", ("calibration", *_WITH_KNOWN_WORK)),
)
