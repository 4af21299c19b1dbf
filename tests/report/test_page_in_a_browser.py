"""report.html as a colleague meets it: alone in a folder, with a mouse, a keyboard or a phone."""

import os
import shutil

import pytest
from made_tables import frame, model_tables, paced_tables, row

from steadybench.models import plots
from steadybench.pipeline.registry import SUITES
from steadybench.report import notes, style
from steadybench.report.page import render
from steadybench.report.tables import read_table, write_table

webdriver = pytest.importorskip("selenium.webdriver")
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="needs Chromium and chromedriver on the PATH"
)
AWKWARD = [
    "</script><script>ran=1</script>",
    '"><img src=x onerror="ran=1">',
    "=1+1",
    "{{ 7*7 }}",
    "é&amp; @x $$y$$",
]
Keys = webdriver.Keys


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    tables = paced_tables(model_tables(AWKWARD, devices=("cpu", "other")), "=1+1")
    sparse = [
        row(n / 819.19999, case="conv", backend="builtin", n=n, host="secret") for n in range(8000, 8300)
    ]
    failed = {"case": AWKWARD[1], "status": "error", "note": AWKWARD[0], AWKWARD[1]: 1}
    for name, table in {"sparse": frame([failed, *sparse]), "decode": tables["decode"]}.items():
        write_table(folder / f"{name}.csv", table)
    tables = {name: read_table(folder / f"{name}.csv") for name in ("sparse", "decode")}
    style.save(plots.decode_scaling(tables["decode"]), folder / "plot.png")
    page = tmp_path_factory.mktemp("alone") / "report.html"
    text = render(
        tables, {"plot": folder / "plot.png"}, [{"host": AWKWARD[0]}], list(SUITES.values()), folder
    )
    page.write_text(text, encoding="utf-8")
    return folder, page


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):  # Chromium refuses to sandbox as root
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


class Page:
    def __init__(self, driver, path):
        self.driver, self._path, self.run = driver, path, driver.execute_script

    def open(self, width=1300, scripts=True):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not scripts})
        self.driver.get(self._path.as_uri())
        self.find("body[data-ready]" if scripts else "body")

    def until(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        return WebDriverWait(self.driver, 60, 0.1).until(lambda _: condition())

    def find(self, selector, near=None):
        """`near` is scrolled to first, as tables and charts come to life only then."""
        if near:
            self.run("document.querySelector(arguments[0]).scrollIntoView()", near)
        return self.until(lambda: self.driver.find_element("css selector", selector))

    def column(self, name, grid="#table-sparse"):
        script = """const table = document.querySelector(arguments[0] + " table");
        const at = [...table.rows[0].cells].findIndex((cell) => cell.textContent === arguments[1]);
        const texts = [...table.tBodies[0].rows].map((row) => row.cells[at]?.textContent);
        return at < 0 ? null : texts.filter((text) => text != null)"""
        return self.run(script, grid, name)

    def filtered(self, text, name="n", grid="#table-sparse"):
        self.find(f"{grid} [type=search]").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, text)
        return self.column(name, grid)


@pytest.fixture
def page(browser, made):
    yield (own := Page(browser, made[1]))
    assert [each["message"] for each in browser.get_log("browser") if each["level"] == "SEVERE"] == []
    assert own.run("return [window.ran, performance.getEntriesByType('resource').length]") == [None, 0]


def test_the_filter_and_the_headings_work_by_keyboard(page):
    page.open()
    page.find("#table-sparse .dataTable", near="#table-sparse")
    assert page.filtered("8192") == page.filtered("CONV 8,192") == page.filtered("n = 8192") == ["8,192"]
    assert page.filtered("median_ms > 10 n<8194") == ["8,192", "8,193"]  # the first is shown as 10.00
    assert page.filtered("n > 8191 and n < 8193") == page.filtered("n > 8191, n < 8193") == ["8,192"]
    assert page.filtered("secret") == [] and page.filtered("host=secret n<8001", "host") == ["secret"]
    assert page.filtered("medain > 1") == [] and "no column medain" in page.find("#table-sparse output").text
    assert page.filtered("onerror", "note") == [AWKWARD[0]] and page.column(AWKWARD[1]) == ["1"]
    page.filtered("secret n<8001")
    webdriver.ActionChains(page.driver).send_keys(Keys.TAB, Keys.SPACE).perform()
    assert page.column("host") == ["secret"]
    page.filtered("")
    # Past the box for all columns, the download, the table itself, the names and the status.
    webdriver.ActionChains(page.driver).send_keys(Keys.TAB * 6, Keys.ENTER).perform()
    assert page.until(lambda: page.find("[aria-sort=ascending]")).text == "median_ms"
    assert page.column("n")[:2] == ["8,000", "8,001"]
    webdriver.ActionChains(page.driver).send_keys(Keys.ENTER).perform()
    page.find("[aria-sort=descending]")
    assert page.column("n")[:2] == ["8,299", "8,298"]  # the row without a time goes last either way


def test_a_mark_gives_its_value_to_a_keyboard_and_a_mouse(page, made):
    page.open()
    page.find("figure.live", near="figure")
    page.find("nav a:last-child").send_keys(Keys.SHIFT)
    for _ in range(20):  # through the overview's links and the chart, which must not trap the focus
        if page.run("return document.activeElement.tagName") != "SELECT":
            webdriver.ActionChains(page.driver).send_keys(Keys.TAB).perform()
    webdriver.ActionChains(page.driver).send_keys(Keys.ARROW_DOWN).perform()
    name, context, time = page.find("figure output").text.split(" · ")
    rows = read_table(made[0] / "decode.csv").query(
        "checkpoint == @name and context == 64 and device == 'cpu'"
    )
    assert name in AWKWARD and context.endswith(": 64")
    assert float(time.split(": ")[1].split()[0]) == pytest.approx(rows["steady_ms"].item(), rel=1e-3)

    page.find("figure", near="figure")
    picture, found = notes.taken((made[0] / "plot.png").read_bytes())
    left, bottom, right, top = found["panels"][0]["marks"][0]["box"]
    chart, (width, height) = page.find(".chart"), notes.size(picture)
    scale = chart.size["width"] / width
    at = [scale * (left + right - width) / 2, scale * (height - bottom - top) / 2]
    corner = page.run(
        "const box = arguments[0].getBoundingClientRect(); return [box.x + box.width / 2, box.y + box.height / 2]",
        chart,
    )
    for step in (2, 0):  # the first move only enters the chart
        move = {"type": "mouseMoved", "x": corner[0] + at[0] + step, "y": corner[1] + at[1]}
        page.driver.execute_cdp_cmd("Input.dispatchMouseEvent", move)
    deep = """const text = (node) => ["STYLE", "SCRIPT", "TABLE"].includes(node.nodeName) ? "" : node.nodeValue ??
        [...(node.shadowRoot?.childNodes ?? []), ...node.childNodes].map(text).join("");
    return text(document.body)"""
    page.until(lambda: f"{name}{context}{time}" in page.run(deep))


def test_downloads_are_the_tables_and_plots_themselves(page, made, tmp_path):
    page.open()
    page.driver.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.find("#of-decode summary").send_keys(Keys.ENTER)
    for name in ("decode.csv", "plot.png"):
        page.find(f"[download='{name}']").send_keys(Keys.ENTER)
        page.until((tmp_path / name).exists)
    assert (tmp_path / "decode.csv").read_bytes() == (made[0] / "decode.csv").read_bytes()
    assert ",'=1+1," in (tmp_path / "decode.csv").read_text()
    assert (tmp_path / "plot.png").read_bytes() == notes.taken((made[0] / "plot.png").read_bytes())[0]


def test_on_a_phone_names_stay_in_view_with_a_time_beside_them(page):
    page.open(width=360)
    page.find("#of-decode summary", near="#of-decode").send_keys(Keys.ENTER)
    page.find("#table-decode .dataTable")
    assert page.filtered("=1+1 other 512", "checkpoint", "#table-decode") == ["=1+1"]
    name, time = (page.find(f"#table-decode td:nth-child({number})") for number in (1, 2))
    before = name.rect
    assert (
        page.find("#table-decode th:nth-child(2)").text == "steady_ms"
        and time.rect["x"] + time.rect["width"] < 360
    )
    page.run("document.querySelector('#table-decode .scroll').scrollLeft = 900")
    assert name.rect == before and time.rect["x"] < 0
    assert page.run("return document.documentElement.scrollWidth") == 360


def test_without_scripts_answers_pictures_tables_and_downloads_remain(page):
    page.open(scripts=False)
    assert "tokens/s" in page.find("#answers").text and page.find("figure img").is_displayed()
    assert len(page.column("n")) == 200 and page.find("[download='sparse.csv']").is_displayed()
    assert not page.find("[type=search]").is_displayed()
