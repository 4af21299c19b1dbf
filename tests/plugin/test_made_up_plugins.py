"""One real run with a plug-in of each kind, among broken ones."""

import json

import numpy as np
import pytest

from steadybench.models.architecture import weight_shapes
from steadybench.models.readers.huggingface import architecture

OFFERS = """
import json
from steadybench.plugin import Backend, Derived, Engine, Format, Point, Source, Subject, Suite

def inspect(folder, files):
    if "weights.npz" in files:
        config = json.loads(files["model.json"].read_text())
        return Source("npz", files["model.json"], config, (files["weights.npz"],))

def suite(name, builder, timed=True, **fields):
    return Suite(name, lambda *_: [Subject(name, name, builder, (Point(name),), timed=timed)], **fields)

NPZ = Format("npz", inspect, "weights.npz", reader="npz_reader")
PLAIN = Backend("plain", "plain_adapter:Plain", "torch", "pip install torch")
PERPLEXITY = suite(
    "perplexity", "offers:uniform", timed=False, plots=(Derived("bad_plot", "offers:fail"),),
    answers=("offers:fail", "offers:answers"),
)
BAD_BUILDER = suite("bad_builder", "offers:fail")
BAD_SUBJECTS = Suite("bad_subjects", lambda *_: fail())
BAD_ENGINE = Engine("bad_builder", "offers:fail", formats=("npz",))
BAD_ADAPTER = Backend("bad_builder", "offers:fail", "torch", "")
BAD_FORMAT = Format("bad_inspect", lambda *_: fail(), "")
PREFILL, XLA = suite("prefill", "offers:fail"), Engine("xla", "offers:fail")
DANTINOX, BUILTIN = Format("dantinox", inspect, ""), Backend("builtin", "offers:fail", "torch", "")

def fail(*_):
    raise RuntimeError("on purpose")

def answers(tables):
    from steadybench.report.page.answers import Answer, Line, Race
    yield Answer("Least surprised", [Line("On five tokens", tables["perplexity"]["case"][0])])
    yield Race("Our own race", tables["prefill"].assign(name="some engine", rate=1), "laps/s")

def uniform(subject, device):
    import math
    from steadybench import BenchmarkCase
    return lambda point: BenchmarkCase(
        point.case, "quality", ({},), lambda params: [1 / 8] * 5, list,
        run=lambda chances: math.exp(-sum(map(math.log, chances)) / len(chances)),
        details=lambda params, fixture, prepared, output: {"perplexity": output},
    )
"""
READER = """
import numpy as np
from steadybench.models.readers.huggingface import architecture
from steadybench.models.readers.stored import StoredModel

def read(config_path, config, weight_files):
    arrays = np.load(weight_files[0])
    fills = {name: lambda target, name=name: np.copyto(target, arrays[name]) for name in arrays}
    return StoredModel(architecture(config_path, config), fills)
"""
ADAPTER = """
from types import SimpleNamespace
from steadybench.sparse.backends.base import Adapter

class Plain(Adapter):
    name = "plain"
    functions = {"relu": lambda: lambda x: SimpleNamespace(feats=x.feats.clamp(min=0), coords=x.coords)}
    default_dataflow = pointwise = convolution = map_builder = None

    def tensor(self, feats, coords, spatial_range, stride=1):
        return SimpleNamespace(feats=feats, coords=coords)
"""
# Each module is offered as all four kinds.
UNLOADABLE = {
    "bad_import": ("import no_such_library", "No module named 'no_such_library'"),
    "bad_exit": ("import sys; sys.exit(3)", "SystemExit: 3"),
    "bad_type": ("OFFER = 1", "must be a steadybench.plugin."),
}
CAUSES = {name: cause for name, (_, cause) in UNLOADABLE.items()} | {"bad_builder": "on purpose"}


@pytest.fixture(scope="module")
def ran(module_user):
    user = module_user
    user.package(
        "offers",
        OFFERS,
        suites={name: name.upper() for name in ("perplexity", "bad_builder", "bad_subjects", "prefill")},
        engines={"bad_builder": "BAD_ENGINE", "xla": "XLA"},
        formats={"npz": "NPZ", "bad_inspect": "BAD_FORMAT", "dantinox": "DANTINOX"},
        backends={"plain": "PLAIN", "bad_builder": "BAD_ADAPTER", "builtin": "BUILTIN"},
    )
    user.package("npz_reader", READER)
    user.package("plain_adapter", ADAPTER)
    for name, (code, _) in UNLOADABLE.items():
        groups = ("suites", "engines", "formats", "backends")
        user.package(name, code, **{group: {name: "OFFER"} for group in groups})

    folder = user.llama("tiny")
    (folder / "model.safetensors").unlink()
    path = (folder / "config.json").rename(folder / "model.json")
    shapes, random = weight_shapes(architecture(path, json.loads(path.read_text()))), np.random.default_rng(0)
    np.savez(folder / "weights.npz", **{name: random.normal(0, 0.25, shapes[name]) for name in shapes})

    sparse = {"case_filter": "relu", "groups": "tensor", "modes": "hot_op", "sizes": 64, "layouts": "line"}
    user.config |= {"suites": ["prefill", "sparse", "perplexity", "bad_subjects", *CAUSES]}
    user.config |= {"engines": ["xla", *CAUSES], "prefill": {"lengths": [8]}}
    user.config |= {"sparse": sparse | {"backends": ["plain", *CAUSES]}}
    user.output = user.run()
    return user


def test_xla_runs_a_format_through_its_reader(ran):
    (row,) = (row for row in ran.rows("prefill") if row["engine"] == "xla")
    assert (row["status"], row["checked"], row["weights_file"]) == ("ok", "True", "weights.npz")


def test_a_back_end_is_checked_and_skips_what_it_lacks(ran):
    rows = {row["case"]: row for row in ran.rows("sparse") if row["backend"] == "plain"}
    assert (rows["relu"]["status"], rows["relu"]["checked"]) == ("ok", "True")
    assert rows["leaky_relu"]["status"] == "skipped"


def test_an_untimed_suite_gives_its_value(ran):
    (row,) = ran.rows("perplexity")
    assert (row["status"], row["median_ms"], float(row["perplexity"])) == ("ok", "", pytest.approx(8))


def test_a_broken_plugin_says_why_in_its_own_rows(ran):
    for name, cause in (CAUSES | {"bad_subjects": "on purpose"}).items():
        rows = ran.rows(name) + [row for row in ran.rows("prefill") if row["engine"] == name]
        rows += [row for row in ran.rows("sparse") if row["backend"] == name]
        assert len(rows) == (4 if name in CAUSES else 1)
        assert all(row["status"] == "error" and cause in row["note"] for row in rows), rows


def test_a_plugin_cannot_take_a_name(ran):
    for name in ("prefill", "xla", "dantinox", "builtin"):
        assert f"the plug-in {name} (offers:{name.upper()}) is left out" in ran.output


def test_the_plots_and_the_page_are_made(ran):
    results = ran.folder / "results"
    assert {"bad_plot", "prefill_scaling", "sparse_throughput"} <= {png.stem for png in results.glob("*.png")}
    assert "on purpose" in ran.output + (results / "logs/plot/bad_plot.png.log").read_text()
    page = (results / "report.html").read_text()
    assert "Least surprised" in page and "Our own race" in page
