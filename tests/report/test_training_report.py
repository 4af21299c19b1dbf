"""The plot, the card and the closing table of the suite `train`."""

import pytest
from made_tables import frame, model_row, unmeasured

from steadybench.models.training.answers import answers
from steadybench.models.training.closing import closing_lines
from steadybench.models.training.plot import train


def steps(sizes=(4,), lengths=(64, 256), **cells):
    """`slow` takes 1 ms for a token, and `fast` half that in more memory."""
    return [
        model_row(name, ms * size * length, length, size, size * length, state_mb=50.0, **cells)
        | {"peak_memory_mb": 100 / ms + size * length}
        for name, ms in (("slow", 1.0), ("fast", 0.5))
        for size in sizes
        for length in lengths
    ]


def drawn(axes, along=1):
    named = (line for line in axes.lines if not line.get_label().startswith("_"))
    return {line.get_label(): list(line.get_data()[along]) for line in named}


def test_the_plot_has_throughput_share_of_peak_and_memory():
    rates, shares, peaks = train(frame(steps(pct_of_peak_compute=40.0))).axes
    assert drawn(rates) == {"slow": [1000, 1000], "fast": [2000, 2000]}
    assert drawn(shares)["fast"] == [40, 40] and drawn(peaks) == {"slow": [356, 1124], "fast": [456, 1224]}


def test_without_a_calibration_the_plot_has_the_speed_in_place_of_the_share():
    axes = train(frame(steps((1, 4), (64,)))).axes[1]
    assert axes.get_ylabel() == "Speed (GFLOP/s)" and drawn(axes)["slow"] == pytest.approx([5, 5])
    assert drawn(axes, along=0)["slow"] == [1, 4]


def test_batch_sizes_get_panels_that_share_their_scales():
    axes = train(frame(steps((1, 4)))).axes
    assert [each.get_title() for each in axes[1::3]] == ["batches of 1", "batches of 4"]
    assert [drawn(each)["slow"] for each in axes[2::3]] == [[164, 356], [356, 1124]]
    assert axes[2].get_ylim() == axes[5].get_ylim()


def test_one_point_gives_a_row_for_each_model_and_none_a_reason():
    assert drawn(train(frame(steps(lengths=(64,)))).axes[2], along=0) == {"fast": [456], "slow": [356]}
    assert "1 skipped" in train(frame([unmeasured(status="skipped")])).axes[0].texts[0].get_text()


def test_the_card_compares_at_the_largest_step_that_all_took():
    rows = [*steps((1, 4), pct_of_peak_compute=40.0), model_row("fast", 9.0, 512, 4, peak_memory_mb=1.0)]
    (card,) = answers({"train": frame(rows)})
    assert [(line.question, line.name) for line in card.lines] == [
        ("A step of 4 by 256 tokens", "slow"),
        ("", "fast"),
    ]
    assert card.lines[0].detail.startswith("1,124 MB at its peak, 50.0 MB of state, 5.00 MFLOPs a token")
    assert [card.lines for card in answers({})] == [[]]


def test_a_run_ends_with_the_largest_step_and_bench_with_all():
    rows = [*steps(), unmeasured("other", "skipped", "the engine native cannot train")]
    tables = {"train": [{name: str(cell) for name, cell in row.items()} for row in rows]}
    lines = list(closing_lines(tables))
    assert [line.split()[-4:] for line in lines if "fast" in line] == [
        ["fast", "2,000", "1,942-2,060", "1,224"]
    ]
    assert lines[-1] == "Skipped for other: the engine native cannot train"
    assert sum("fast" in line for line in closing_lines(tables, bench=True)) == 2
