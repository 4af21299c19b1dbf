"""Curves against size for the user's kernels, and their names on the roofline."""

from made_tables import calibration_rows, frame, row
from matplotlib.text import Text

from steadybench.calibration.roofline import roofline
from steadybench.cases.plots import cases_plot
from steadybench.hat.plots import hat_plot
from steadybench.report import notes, style


def case(name, time_ms, **params):
    cells = {f"param_{key}": value for key, value in params.items()}
    text = " ".join(f"{key}={value}" for key, value in params.items())
    return row(time_ms, case=name, file="f.py", mode="hot_op", params=text, checked=True, **cells)


def family(tiles, sizes=(8, 64, 512)):
    """At each size, the tile that is an eighth of it wins. Tile 0 stands for the reference."""
    for n in sizes:
        for tile in (0, *tiles):
            ratio, error = (0.2 + abs(tile - n / 8) / 100, 1.05) if tile else (1.0, 1.0)
            yield case("k", n * ratio, n=n, tile=tile) | {
                **{
                    "variant_of": "$k$",
                    "shape": f"n={n}",
                    "variant": f"k tile={tile}",
                    "speedup_over": "k tile=0",
                },
                **{"speedup": 1 / ratio, "speedup_low": 1 / ratio / error, "speedup_high": error / ratio},
                **{"relative": ratio, "relative_low": ratio / error, "relative_high": ratio * error},
                **{"steady_ms": 2 * n * ratio, "flops": 1e6 * n, "bytes": 1e6 * n**0.5},
                "standing": "reference" if not tile else "best" if tile == n / 8 else "slower",
            }


def curves(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines if line.get_label()[0] != "_"}


def test_twenty_variants_each_get_a_curve_and_the_winners_a_colour(tmp_path):
    figure = cases_plot(frame(family([*range(1, 20), 64])))
    times, speedups = figure.axes
    assert (times.get_xscale(), times.get_yscale(), times.get_xlabel()) == ("log", "log", "n")
    assert len(curves(times)) == len(curves(speedups)) == 21
    assert curves(times)["k tile=0"] == [[8, 16], [64, 128], [512, 1024]]  # steady times, not medians
    keys = [text.get_text() for text in times.get_legend().get_texts()]
    assert {"k tile=1", "k tile=8", "k tile=64", "k tile=0", "14 more"} <= set(keys) and len(keys) == 8
    style.save(figure, tmp_path / "cases.png")
    marks = notes.taken((tmp_path / "cases.png").read_bytes())[1]["panels"][1]["marks"]
    assert ["n: 512", "Speed-up (higher is better): 5 (4.762 to 5.250)"] in [
        mark["values"] for mark in marks if mark["name"] == "k tile=64"
    ]


def test_other_cases_get_curves_where_a_size_varies_and_bars_elsewhere():
    rows = [case("sort", 1 + n, kind=kind, n=n) for kind in ("a b", "c") for n in (0, 10, 20)]
    rows += [case("lone", 1), *(case("cast", 2, dtype=name) for name in ("f32", "f64")), *family([8], [64])]
    lines, bars = cases_plot(frame([*rows, {**case("sort", 1, kind="c", n=30), "status": "wrong"}])).axes
    assert lines.get_xscale() == "linear" and list(curves(lines)) == ["sort kind=a b", "sort kind=c"]
    assert [x for x, _ in curves(lines)["sort kind=c"]] == [0, 10, 20]
    assert [text.get_text() for text in bars.get_yticklabels()] == [
        *("lone", "cast dtype=f32", "cast dtype=f64", "k n=64 tile=8 [best]", "k n=64 tile=0")
    ]


def test_a_point_about_memory_is_drawn_by_its_peak():
    weighed = [case("peakmem", 1, n=n) | {"measures": "memory", "peak_memory_mb": 40 + n} for n in (10, 20)]
    for others in ([], [case("sort", n, n=n) for n in (1, 2)]):
        *times, peaks = cases_plot(frame([*weighed, *others])).axes
        assert [bar.get_width() for bar in peaks.patches] == [50, 60] and "MB" in peaks.get_xlabel()
        assert [list(curves(axes)) for axes in times] == [["sort"]] * bool(others)


def test_hat_sizes_that_vary_together_share_an_axis():
    rows = (
        row(n, case="gemm", package="p.hat", sizes=f"M={n} N={n} K={2 * n} a=0.5", timer="native")
        for n in (4, 64)
    )
    (axes,) = hat_plot(frame(rows)).axes
    assert axes.get_xlabel() == "M = N (with K)" and curves(axes) == {"gemm": [[4, 4], [64, 64]]}


def test_the_roofline_names_the_users_kernels_without_overlap():
    rows = [*family([*range(1, 20), 64]), case("mine", 1) | {"flops": 1e6, "bytes": 1e7}]
    figure = roofline({"cases": frame(rows), "calibration": frame(calibration_rows())})
    names = [each for each in figure.findobj(Text) if each.get_text().startswith(("k ", "mine"))]
    assert {"mine", "k tile=0", "k tile=1", "k tile=8", "k tile=64"} <= {each.get_text() for each in names}
    boxes = [each.get_window_extent() for each in names]
    assert len(names) == 6 and all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_variant_looks_on_the_roofline_as_it_does_among_the_curves():
    def looks(figure):
        lines = (line for line in figure.axes[0].lines if line.get_label().startswith("k "))
        return {line.get_label(): (line.get_color(), line.get_marker()) for line in lines}

    table = frame([case("mine", 1) | {"flops": 1e6, "bytes": 1e7}, *family([64, 1, 8])])
    on_roofline = looks(roofline({"cases": table, "calibration": frame(calibration_rows())}))
    assert on_roofline == looks(cases_plot(table)) and len(set(on_roofline.values())) == 4
    many = looks(roofline({"cases": frame(family(range(1, 8))), "calibration": frame(calibration_rows())}))
    assert [marker for _, marker in many.values()].count("X") == 1


def test_the_roofline_keeps_the_order_of_the_ranking_when_medians_drift():
    rows = [each | {"median_ms": 1 / each["steady_ms"]} for each in family([1, 8], sizes=[64])]
    axes = roofline({"cases": frame(rows), "calibration": frame(calibration_rows())}).axes[0]
    speeds = {name: points[0][1] for name, points in curves(axes).items()}
    assert speeds == {each["variant"]: each["flops"] / each["steady_ms"] / 1e6 for each in rows}
