import csv
import io
import warnings
from xml.dom import minidom

import matplotlib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_tables import frame, row, through_csv
from matplotlib import font_manager
from matplotlib.text import Text

from steadybench.cases.plots import cases_plot
from steadybench.report import lettering, style
from steadybench.report.page import render
from steadybench.report.tables import read_table, write_csv

LIKE_VALUES = ["1.10", "1.1", "007", "7", "1e5", "NA", "None", "true", "True", "nan", "inf", " 7", "20260102"]
ONLY_IN_STIX = "\N{CIRCLED LATIN CAPITAL LETTER A}"


def cases(names):
    return frame(row(case=name, file="f.py", params="", mode="hot_op", checked=True) for name in names)


def saved_texts(names, path, caplog):
    figure = cases_plot(cases(names))
    with warnings.catch_warnings(action="error"):
        style.save(figure, path)
    assert not caplog.records
    return figure.axes[0].get_yticklabels(), [text.get_text() for text in figure.findobj(Text)]


@settings(max_examples=100)
@given(
    st.lists(
        st.sampled_from(LIKE_VALUES) | st.text("01.e+- \t\r\n\"',t\0\ufdd0", min_size=1),
        min_size=1,
        max_size=3,
    )
)
def test_text_in_any_column_stays_text(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "params.csv"
    write_csv(path, [{"param_id": name, "n": 7, "fine": True} for name in names], ["param_id", "n", "fine"])
    assert read_table(path).to_dict("records") == [{"param_id": name, "n": 7, "fine": True} for name in names]


def test_other_programs_read_the_same_cells_and_may_save_them_again(tmp_path):
    path = tmp_path / "t.csv"
    write_csv(path, [{"id": "007", "ms": 1.5}], ["id", "ms"])
    rows = list(csv.reader(io.StringIO(path.read_text())))
    assert rows == [["id", "ms"], ["007", "1.5"]]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    assert list(read_table(path)["ms"]) == [1.5]


def test_the_page_shows_names_and_parameters_in_full(tmp_path):
    rows = [row(case="a\x1b[31m", param_id=name, param_rate=1.00001) for name in ("007", "1.10", "20260102")]
    page = render({"cases": through_csv(frame(rows), tmp_path)}, {}, [], [])
    assert all(f"<td>{cell}</td>" in page for cell in ("007", "1.10", "20260102", "1.00001", r"a\x1b[31m"))
    assert "\x1b" not in page


@given(st.lists(st.tuples(st.text("ab \n", max_size=3), st.booleans()), max_size=6))
def test_names_that_differ_get_labels_that_differ(parts):
    names = {f"{'x' * 30}{part}{'y' * 30}" if is_long else part for part, is_long in parts}
    assert len(set(style.labels(names))) == len(names)


def test_long_names_are_cut_to_where_they_differ():
    names = [f"llama_finetuned_on_the_pile_lr{rate}_warmup2000_batch64_final" for rate in ("3e-4", "1e-4")]
    first, second = style.labels(names)
    assert "lr3e-4" in first and "lr1e-4" in second and len(first) <= style.MAX_LABEL_CHARS


def test_an_svg_is_valid_and_keeps_every_script(tmp_path, caplog):
    saved_texts(["a\x1b\0", "日本語", "$x^$"], tmp_path / "p.svg", caplog)
    texts = minidom.parse(str(tmp_path / "p.svg")).getElementsByTagName("text")
    assert {r"a\x1b\x00", "日本語", "$x^$"} <= {text.firstChild.data for text in texts}


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_another_font_draws_what_it_has_and_the_rest_is_spelled_out(tmp_path, caplog, monkeypatch, suffix):
    stix = font_manager.FontEntry(
        f"{matplotlib.get_data_path()}/fonts/ttf/STIXGeneral.ttf", name="STIXGeneral"
    )
    monkeypatch.setattr(lettering, "_installed", lambda: [stix])
    ticks, texts = saved_texts([ONLY_IN_STIX, "日モ", "é"], tmp_path / f"p.{suffix}", caplog)
    assert [tick.get_text() for tick in ticks] == [ONLY_IN_STIX, "[U+65E5][mo]", "é"]
    assert "STIXGeneral" in ticks[0].get_fontfamily() and lettering.REMARK in texts
