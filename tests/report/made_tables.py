"""Tables with made-up but consistent numbers, in the shape that the merge writes."""

import itertools

import numpy as np
import pandas as pd

from steadybench.report.tables import read_table, write_csv
from steadybench.sparse.catalogue import CATALOGUE
from steadybench.sparse.settings import PRESETS

STANDARD = (
    *(
        "case",
        "device",
        "status",
        "note",
        "median_ms",
        "ci_low_ms",
        "ci_high_ms",
        "min_ms",
        "p90_ms",
        "p95_ms",
    ),
    *("rounds", "samples", "peak_memory_mb", "measured_at", "hardware", "threads", "flags"),
)
HARDWARE = "Some CPU, 2 threads"


def row(median_ms=1.0, spread=1.03, **cells):
    times = {"median_ms": median_ms, "ci_low_ms": median_ms / spread, "ci_high_ms": median_ms * spread}
    place = {"device": "cpu", "hardware": HARDWARE, "measured_at": "2026-01-02T03:04:05+00:00"}
    return {"case": "case", "status": "ok", "note": "", "flags": "", "rounds": 3} | place | times | cells


def model_row(checkpoint="a", median_ms=1.0, context=64, batch_size=1, tokens=None, kb=4.0, **cells):
    cache_mb = kb * context * batch_size / 1e3
    own = {
        **{
            "checkpoint": checkpoint,
            "engine": "xla",
            "dtype": "float32",
            "type": "MHA",
            "weights": "trained",
        },
        **{"context": context, "batch_size": batch_size, "max_context": 512, "weights_mb": 10.0},
        **{"kv_cache_mb": cache_mb, "kv_cache_allocated_mb": cache_mb, "bytes": 1e7 + cache_mb * 1e6},
        **{"flops": 5e6 * (tokens or batch_size), "tokens_per_s": (tokens or batch_size) / median_ms * 1e3},
    }
    return row(median_ms, **own | cells)


def unmeasured(checkpoint="a", status="error", note="it broke", context=64, batch_size=1, **cells):
    names = {"checkpoint": checkpoint, "engine": "xla", "dtype": "float32", "device": "cpu", "case": "case"}
    return names | {"status": status, "note": note, "context": context, "batch_size": batch_size} | cells


def calibration_rows(**cells):
    """100 GFLOP/s in float32; 200 GB/s from a cache of 1 MB, and 20 GB/s beyond it."""
    return [
        row(dtype="float32", peak_gflops_per_s=100.0, **cells),
        row(dtype="float32", peak_gflops_per_s=80.0, **cells),
        row(dtype="float64", peak_gflops_per_s=50.0, **cells),
        row(level="memory", peak_gb_per_s=20.0, **cells),
        row(level="L2", capacity_mb=1.0, peak_gb_per_s=200.0, **cells),
    ]


def frame(rows=()):
    rows = list(rows)
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*STANDARD, *(name for r in rows for name in r)])))


def through_csv(table, folder):
    write_csv(folder / "table.csv", table.to_dict("records"), list(table.columns))
    return read_table(folder / "table.csv")


def model_tables(names, engines=("xla",), devices=("cpu",), losses=True):
    random = np.random.default_rng(0)
    tables = {"prefill": [], "decode": [], "batch": []}
    for number, name in enumerate(names):
        size, kb = np.exp(random.normal(0, 0.6)), float(random.choice([1, 2, 4, 8, 16]))
        about = {
            "kb": kb,
            "type": ("MHA", "GQA", "MLA")[number % 3],
            "weights": "trained" if losses else "random",
        }
        about["val_loss"] = 3 - 0.3 * np.log(size) + random.normal(0, 0.1) if losses else None
        for slowness, (engine, device) in enumerate((e, d) for e in engines for d in devices):
            cells = about | {"engine": engine, "device": device, "spread": 1 + random.uniform(0.02, 0.15)}
            ms = size * 1.5**slowness
            for n in (64, 128, 256, 512):
                tables["prefill"].append(model_row(name, ms * n / 8, n, tokens=n, **cells))
                tables["decode"].append(model_row(name, ms * (1 + kb * n / 8e3), n, **cells))
            for n in (1, 4, 16, 64):
                tables["batch"].append(model_row(name, ms * (1 + n * (0.1 + kb / 40)), 256, n, **cells))
    return {name: frame(rows) for name, rows in tables.items()}


def paced_row(checkpoint="a", relative=1.0, error=1.02, pacer_ms=1.0, drift=1.0, pacer="pacer", **cells):
    """Timed while the machine took `drift` times as long as usual. An `error` of None is a single pair."""
    error = 1.0 if checkpoint == pacer else error
    ends = (relative / error, relative * error) if error else (None, None)
    own = {"relative": relative, "relative_low": ends[0], "relative_high": ends[1], "relative_to": pacer}
    own |= {"steady_ms": relative * pacer_ms, "curve_error_pct": 1.0, "pairs": 6 if error else 1}
    return model_row(checkpoint, relative * pacer_ms * drift, **{"spread": 1.3} | own | cells)


def paced_tables(tables, pacer):
    """`model_tables` with each device's first row of `pacer` as the pacer, and medians that drifted."""
    random, found = np.random.default_rng(1), {}
    for name, table in tables.items():
        point = ["device", "context", "batch_size"]
        pacers = table[table["checkpoint"] == pacer].drop_duplicates(point)
        pacer_ms = table.merge(pacers, on=point, how="left")["median_ms_y"]
        relative, drift = table["median_ms"] / pacer_ms, random.uniform(0.7, 1.4, len(table))
        error = np.where(table.index.isin(pacers.index), 1, random.uniform(1.01, 1.05, len(table)))
        found[name] = table.assign(
            **{"relative": relative, "relative_low": relative / error, "relative_high": relative * error},
            **{"relative_to": pacer, "steady_ms": table["median_ms"], "curve_error_pct": 1.0, "pairs": 6},
            **{column: table[column] * drift for column in ("median_ms", "ci_low_ms", "ci_high_ms")},
            tokens_per_s=table["tokens_per_s"] / drift,
        )
    return found


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# engine, dtype, format, MB, ms of a decode step and of a prefill, perplexity, KL, top-1
DEPLOYED = (
    ("native", "float32", "float32", 538, 17.7, 194, 26.25, 0, 1),
    ("llama.cpp", "float32", "F32", 538, 19.0, 312, 26.249, 4e-7, 0.9995),
    ("llama.cpp", "int8", "Q8_0", 143, 8.4, 414, 26.4, 0.0037, 0.96),
    ("llama.cpp", "int4", "Q4_K_M", 104, 8.0, 411, 28.1, 0.053, 0.85),
    ("onnxruntime", "float32", "fp32", 538, 19.6, 198, 26.25, 1e-9, 1),
    ("onnxruntime", "int8", "int8", 267, 8.5, 219, 26.41, 0.0038, 0.96),
    ("onnxruntime", "int4", "int4", 86, 5.8, 249, 35.6, 0.34, 0.62),
    ("openvino", "float32", "f32", 538, 23.4, 255, 26.25, 1e-9, 1),
    ("openvino", "int8", "INT8_ASYM", 135, 12.1, 123, 26.45, 0.0069, 0.94),
    ("openvino", "int4", "INT4_ASYM", 86, 13.8, 125, 32.5, 0.23, 0.73),
)


def deployed_rows(variants=DEPLOYED, checkpoint=SMOL, tokens_per_byte=0.22, slowness=1.0, **cells):
    """The rows of `prefill`, `decode`, `batch` and `quality`, paced by SMOL in native float32."""
    tables = {"prefill": [], "decode": [], "batch": [], "quality": []}
    for engine, dtype, format, mb, step_ms, prefill_ms, perplexity, kl, top1 in variants:
        own = {"engine": engine, "dtype": dtype, "format": format, "weights_mb": mb, "settings": ""}
        own |= {"bits_per_weight": mb * 8 / 134.5, "compute_type": "float32" if mb > 500 else "int8"} | cells
        is_pacer = (checkpoint, engine, dtype, own["settings"]) == (SMOL, "native", "float32", "")
        timed = own | {"pacer": f"{SMOL} (native, float32)", "error": 1 if is_pacer else 1.03, "spread": 1.1}
        timed["kb"] = 23.04 if engine == "llama.cpp" else 46.08
        step, prefill = slowness * step_ms / 17.7, slowness * prefill_ms / 194
        for n in (64, 128, 256, 512):
            at = timed | {"context": n}
            tables["prefill"].append(paced_row(checkpoint, prefill, pacer_ms=194 * n / 256, tokens=n, **at))
            tables["decode"].append(paced_row(checkpoint, step, pacer_ms=17.5 + n / 512, **at))
        for n in (1, 4, 16):
            tables["batch"].append(
                paced_row(checkpoint, step, pacer_ms=17 + n, context=256, batch_size=n, **timed)
            )
        scores = {"perplexity": perplexity, "bits_per_byte": np.log2(perplexity) * tokens_per_byte}
        scores |= {"kl": kl, "top1": top1, "text": "prose.txt", "max_loss": 5.0, "checkpoint": checkpoint}
        untimed = dict.fromkeys(("median_ms", "ci_low_ms", "ci_high_ms"))
        tables["quality"].append(row(case="quality") | untimed | scores | own)
    return tables


def together(*tables):
    return {name: [row for each in tables for row in each[name]] for name in tables[0]}


def sweep_tables(points, others=(), **options):
    """`model_tables` for an `architectures` sweep. `points` map each varied key to its value."""
    cells = {" ".join(f"{key}={value}" for key, value in point.items()): point for point in points}
    about = pd.DataFrame(
        {"checkpoint": name, "varied": ",".join(point), **point} for name, point in cells.items()
    )
    tables = model_tables([*others, *cells], **{"losses": False} | options)
    return {name: table.merge(about, on="checkpoint", how="left") for name, table in tables.items()}


def grid(**values):
    return [dict(zip(values, own, strict=True)) for own in itertools.product(*values.values())]


def sparse_table(backends=("builtin",), preset="smoke", devices=("cpu",)):
    """The whole catalogue. Back ends other than the first run only some of it."""
    random, own, rows = np.random.default_rng(2), PRESETS[preset], []
    for entry in CATALOGUE.values():
        cost = np.exp(random.normal(2 if entry.reuses else -1, 1.2)) / 8192
        about = {"case": entry.name, "group": entry.group, "unit": entry.units[0], "dtype": "float32"}
        for backend in backends if entry.dataflow or entry.group == "hash" else backends[:1]:
            slowness = np.exp(random.normal(0.7, 0.6) * backends.index(backend))
            for point in grid(device=devices, layout=own.layouts, n=own.sizes, channels=own.channels):
                for mode in entry.modes:
                    ms = cost * slowness * point["n"] * np.exp(random.normal(0, 0.3))
                    ms *= 4 if entry.reuses and mode == "cold_op" else 1
                    count = point["n"] * (point["channels"] if entry.units[0] == "elements" else 1)
                    cells = about | point | {f"{entry.units[0]}_per_s": count / ms * 1e3}
                    cells |= dict.fromkeys(("ci_low_ms", "ci_high_ms")) if own.rounds == 1 else {}
                    rows.append(row(ms, 1.1, backend=backend, mode=mode, **cells))
    return frame(rows)
