import shutil

import pytest

from steadybench import BenchmarkError, BenchmarkRunner, benchmark_run
from steadybench.files.bundle import bundle
from steadybench.report.tables import read_table

FIXTURES = bundle() / "tests" / "fixtures" / "runs"


def test_a_missing_folder_is_named(tmp_path):
    for call in (
        lambda: benchmark_run(tmp_path / "absent"),
        lambda: BenchmarkRunner(tmp_path / "absent").run(),
        lambda: BenchmarkRunner(FIXTURES).run(["absent"]),
    ):
        with pytest.raises(BenchmarkError, match="absent: no such folder"):
            call()


def test_the_runner_measures_the_named_runs_at_the_given_points(tmp_path):
    shutil.copytree(FIXTURES / "v010_mha", tmp_path / "runs" / "run [1]")
    shutil.copytree(FIXTURES / "v010_mla", tmp_path / "runs" / "unasked")
    runner = BenchmarkRunner(
        tmp_path / "runs", seq_lens=[64], batch_sizes=[4], rounds=1, prefill={"lengths": 256}
    )
    (row,) = runner.run(["run [1]"], out_csv=tmp_path / "out.csv").to_dict("records")
    assert (row["run"], row["type"], row["max_batch_survived"]) == ("run [1]", "MHA", 4)
    assert row["val_loss"] == pytest.approx(2.4191031)
    saved = read_table(tmp_path / "out.csv").iloc[0]
    assert min(saved["tps_64"], saved["tps_bs4"], saved["prefill_ms"]) > 0
    assert saved[["tps_128", "tps_bs1"]].isna().all()


def test_a_run_that_cannot_be_decoded_is_a_row_without_speeds():
    row = benchmark_run(FIXTURES / "v0414_diffusion")
    assert (row["run"], row["status"]) == ("v0414_diffusion", "skipped")
    assert "autoregressive" in row["note"]
