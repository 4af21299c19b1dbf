"""The values that the page gives for a plot's marks are the true ones, and lie where the marks do."""

import matplotlib.image
import numpy as np
import pytest
from made_tables import frame, model_row, row
from matplotlib.colors import to_rgb

from steadybench.models import plots
from steadybench.report import bars, facets, marks, notes, style


def saved(figure, folder):
    style.save(figure, folder / "plot.png")
    return [
        mark
        for panel in notes.taken((folder / "plot.png").read_bytes())[1]["panels"]
        for mark in panel["marks"]
    ]


def words(found):
    return [" | ".join([mark["name"], *mark["values"]]) for mark in found]


def test_shifted_and_flagged_lines_give_each_true_value_once(tmp_path):
    rows = [model_row("a", 1.2345, 8192, spread=2, flags="noisy"), model_row("a", 1, 64, spread=1.25)]
    rows += [model_row("b", 1.5, 8192, ci_low_ms=None, ci_high_ms=None), model_row("b", 3, 64, spread=1.5)]
    assert words(saved(plots.decode_scaling(frame(rows)), tmp_path)) == [
        "a | Context (tokens): 64 | Time per token (ms): 1 (0.8000 to 1.250)",
        "a | Context (tokens): 8,192 | Time per token (ms): 1.234 (0.6172 to 2.469)",
        "b | Context (tokens): 64 | Time per token (ms): 3 (2 to 4.500)",
        "b | Context (tokens): 8,192 | Time per token (ms): 1.500",  # though it lies on the bar of a
    ]


@pytest.mark.parametrize(("slow_ms", "text"), [(8, "8 ms (4 ms to 16 ms)"), (4000, "4 s (2 s to 8 s)")])
def test_bars_and_dots_beside_names_give_the_name_and_the_unit(slow_ms, text, tmp_path):
    table = frame([row(ms, 2, case=name, checked=True) for name, ms in (("007", 0.5), ("slow", slow_ms))])
    found = saved(bars.time_per_call(table, table["case"], "Cases"), tmp_path)
    assert [(mark["name"], mark["values"][0].split(": ")[1]) for mark in found] == [
        ("007", "500 µs (250 µs to 1 ms)"),
        ("slow", text),
    ]


def test_a_stacked_bar_gives_its_own_part_and_a_scatter_its_own_remarks(tmp_path):
    figure, (stacks, dots) = style.panels(2)
    for name, heights, bottoms in (("low", [1, 2], 0), ("high", [3, 5], [1, 2])):
        stacks.bar([0.1, 1.1], heights, 0.5, bottoms, label=name)
    stacks.set_xticks([0, 1], ["64", "8,192"])
    stacks.set(xlabel="context", ylabel="ms")
    stacks.axhline(1, label="a limit")
    marks.describe(dots.scatter([1, 2, 99], [3, np.nan, 4], label="dots"), ["one", "not drawn", "outside"])
    dots.set_xlim(0, 5)
    assert words(saved(figure, tmp_path))[2:] == [
        "high | context: 64 | ms: 3",
        "high | context: 8,192 | ms: 5",
        "dots | one | x: 1 | y: 3",
    ]


@pytest.mark.parametrize(
    ("labels", "text"), [(["10", "20", "30"], "20"), (["1k", "2k", "3k"], "2k"), (["1", "", "3"], "2.200")]
)
def test_ticks_that_are_names_are_told_from_ticks_that_are_numbers(labels, text, tmp_path):
    figure, (axes,) = style.panels()
    axes.plot([2.2], [1], "o")
    axes.set_xticks([1, 2, 3], labels)
    axes.set_xlabel("size")
    assert saved(figure, tmp_path)[0]["values"][0] == f"size: {text}"


def test_a_box_lies_on_its_mark_in_a_picture_that_grew(tmp_path):
    figure, (axes,) = style.panels()
    looks = style.marks(["near", "far"])
    for look, points in zip(looks.values(), (0, 30), strict=True):
        axes.plot([1, 10], [1, 100], **look, **facets.shifted(axes, right=points))
    axes.set(xscale="log", yscale="log", xlim=(0.5, 40), ylim=(0.5, 200))
    style.legend(figure, looks)
    style.caption(figure, frame([row()]), "A caption, which moves the panel up.")
    found, pixels = saved(figure, tmp_path), matplotlib.image.imread(tmp_path / "plot.png")[::-1]
    assert [mark["name"] for mark in found] == ["near", "near", "far", "far"]
    for mark in found:
        x, y = np.reshape(mark["box"], (2, 2)).mean(0).astype(int)
        assert pixels[y, x, :3] == pytest.approx(to_rgb(looks[mark["name"]]["color"]), abs=0.02)


def test_a_figure_that_cannot_be_read_is_still_saved(tmp_path, capsys):
    figure, (axes,) = style.panels()
    axes.plot([0.123], [1], "o")
    axes.xaxis.set_major_formatter(lambda value, _: str(1 / (value - 0.123)) if value != 0.123 else 1 / 0)
    axes.set_xlim(0, 1)
    style.save(figure, tmp_path / "plot.png")
    assert notes.taken((tmp_path / "plot.png").read_bytes())[1] == {} and "marks" in capsys.readouterr().err
