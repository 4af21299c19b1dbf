import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_tables import frame, model_row, model_tables, sweep_tables, through_csv, unmeasured

from steadybench.models.serving import serving_table
from steadybench.models.summary import summary_table

DANTINOX = (
    "run,type,params_m,moe,num_blocks,dim,n_heads,kv_heads,max_context,down_dim_kv,theoretical_cache_mb,"
    "prefill_ms,val_loss,decode_gflops,prefill_gflops,decode_arith_int,prefill_arith_int,decode_tflops_s,"
    "max_batch_survived,tps_64,tps_128,tps_256,tps_512,tps_bs1,tps_bs4,tps_bs16,tps_bs64,tps_bs128,tps_bs256"
)


def summary(prefill=(), decode=(), batch=()):
    return summary_table(frame(prefill), frame(decode), frame(batch))


def test_it_starts_with_the_columns_of_dantinox_even_when_empty():
    for table in (summary(), summary_table(**model_tables("ab"))):
        assert ",".join(table.columns[:29]) == DANTINOX


def test_each_cell_comes_from_its_point():
    (row,) = summary(
        [model_row(median_ms=n / 8, context=n, tokens=n, bytes=1e8) for n in (128, 256, 512)],
        [model_row(median_ms=2, context=64), model_row(median_ms=4, context=300, bytes=2e7, val_loss=2.5)],
        [
            model_row(median_ms=8, batch_size=4),
            model_row(batch_size=5),
            unmeasured(status="oom", batch_size=16),
        ],
    ).to_dict("records")
    expected = {
        **{"prefill_ms": 32, "prefill_tokens": 256, "prefill_gflops": 1.28, "prefill_arith_int": 12.8},
        **{
            "prefill_ms_512": 64,
            "tps_64": 500,
            "tps_300": 250,
            "decode_context": 300,
            "decode_gflops": 0.005,
        },
        **{"decode_arith_int": 0.25, "decode_tflops_s": 0.00125, "tps_bs4": 500, "tps_bs5": 5000},
        **{"max_batch_survived": 5, "val_loss": 2.5, "failed_points": 1, "cache_kb_per_token": 4},
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert (row["run"], row["status"], row["note"]) == ("a", "ok", "batch 16: oom (it broke)")
    assert pd.isna(row["tps_128"]) and pd.isna(row["tps_bs16"])


def test_a_shorter_prompt_stands_in_only_for_a_model_too_short():
    shorter = model_row(median_ms=3, context=128)
    assert summary([shorter, unmeasured(status="timeout", context=256)])["prefill_ms"].isna().all()
    row = summary([shorter, unmeasured(status="skipped", context=256, max_context=128)]).iloc[0]
    assert (row["prefill_ms"], row["prefill_tokens"]) == (3, 128)
    assert pd.isna(row["max_batch_survived"])


def test_failed_checkpoints_keep_their_status_and_cause():
    rows = [
        unmeasured("broken"),
        unmeasured("broken", context=128),
        unmeasured("other", "skipped", "not causal"),
    ]
    table = summary(decode=[*rows, model_row("liar"), unmeasured("liar", "wrong", context=128)])
    assert table[["run", "status"]].values.tolist() == [
        ["broken", "error"],
        ["other", "skipped"],
        ["liar", "wrong"],
    ]
    assert table["note"].tolist()[:2] == ["it broke", "not causal"]


def test_hardware_is_kept_apart_and_a_row_without_any_adds_none():
    table = summary(
        decode=[model_row(median_ms=1), model_row(median_ms=2, hardware="B"), unmeasured(context=128)]
    )
    assert table[["tps_64", "failed_points"]].values.tolist() == [[1000, 1], [500, 1]]


def test_names_survive_the_csv(tmp_path):
    names = ["007", "NA", "=1+1", 'a, "b"']
    tables = {name: through_csv(table, tmp_path) for name, table in model_tables(names).items()}
    assert through_csv(summary_table(**tables), tmp_path)["run"].tolist() == names


def sweep(*extra):
    """A step takes 1 + size ms, and memory is 10 + size MB."""
    return frame([*(model_row(median_ms=1 + n, context=250, batch_size=n) for n in (1, 4, 16)), *extra])


@pytest.mark.parametrize(
    ("budget_mb", "limit_ms", "size", "limited_by", "estimate", "estimated_size"),
    [
        (20, 100, 4, "memory", "interpolated", 10),
        (100, 8, 4, "latency", "interpolated", 7),
        (14, 5, 4, "memory and latency", None, None),
        (30, 100, 16, "end of sweep", "extrapolated", 20),
        (1000, 1000, 16, "end of sweep", "extrapolated", 32),
    ],
)
def test_the_answer_is_measured_and_an_estimate_is_marked(
    budget_mb, limit_ms, size, limited_by, estimate, estimated_size
):
    row = serving_table(sweep(), [budget_mb], [limit_ms]).iloc[0].dropna()
    assert (row["batch_size"], row["limited_by"]) == (size, limited_by)
    assert row["tokens_per_s"] == pytest.approx(size / (1 + size) * 1e3)
    assert (row.get("estimate"), row.get("estimated_batch_size")) == (estimate, estimated_size)


def test_nothing_is_extrapolated_towards_a_batch_that_failed():
    row = serving_table(sweep(unmeasured(status="oom", batch_size=64)), [1000], [1000]).iloc[0]
    assert row["limited_by"] == "next batch did not run" and pd.isna(row["estimate"])


def test_no_answer_says_why():
    table = serving_table(sweep(unmeasured("broken")), [5], [100]).set_index("checkpoint")
    assert table["tokens_per_s"].isna().all()
    assert table["status"].to_dict() == {"a": "skipped", "broken": "error"}
    assert "needs 11.0 MB" in table["note"]["a"]
    assert serving_table(frame(), [5], [100]).empty


@given(
    st.dictionaries(st.integers(1, 64), st.floats(0.1, 50), min_size=1), st.floats(5, 90), st.floats(0.1, 60)
)
def test_neither_answer_nor_estimate_breaks_a_limit(times_ms, budget_mb, limit_ms):
    table = frame(model_row(median_ms=ms, context=250, batch_size=n) for n, ms in times_ms.items())
    row = serving_table(table, [budget_mb], [limit_ms]).iloc[0]
    rates = [n / ms * 1e3 for n, ms in times_ms.items() if ms <= limit_ms and 10 + n <= budget_mb]
    assert row["tokens_per_s"] == max(rates) if rates else pd.isna(row["tokens_per_s"])
    assert not (row["estimated_latency_ms"] > limit_ms or row["estimated_memory_mb"] > budget_mb)


def test_serving_has_the_keys_of_a_sweep():
    batch = sweep_tables([{"attention": "gqa"}, {"attention": "mla"}], others=["plain"])["batch"]
    table = serving_table(batch, [4000], [100])
    assert list(table["attention"].fillna("")) == ["", "gqa", "mla"]
