"""The package in examples/plugin, as its user meets it."""

import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from steadybench import WrongOutput, load_checkpoint
from steadybench.files.text import read_yaml
from steadybench.models.checkpoint import open_source
from steadybench.plugin import Device, Unsupported, logits

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "plugin"
TABLES = ("sorting", "prefill", "cases")


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_from_installing_to_uninstalling(user):
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    user.python("-m", "pip", "install", *offline, "--target", user.site, EXAMPLE)
    defaults = (
        "from steadybench.pipeline import config, registry; settings = config.parse_config({});"
        "print(registry.enabled_suites(settings), settings['engines'])"
    )
    assert not {"sorting", "numpy"} & set(user.python("-c", defaults).split("'"))

    (user.folder / "mine.py").write_text("import steadybench\nCASES = [steadybench.function_case(abs, 1)]")
    user.config |= read_yaml(EXAMPLE / "config.yaml") | {"cases": {"files": ["mine.py"]}}
    user.config |= {"checkpoints": [str(user.llama("tiny"))], "engines": ["numpy"]}
    user.config |= {"suites": TABLES, "sorting": {"sizes": [100]}, "prefill": {"lengths": [8]}}
    results, package = user.folder / "results", user.site / "steadybench_numpy"
    assert "Warning" not in user.run()
    rows = [*user.rows("sorting"), *user.rows("prefill")]
    assert [(row["status"], row["checked"]) for row in rows] == [("ok", "True")] * 3
    assert (results / "sorting.png").is_file() and "quicksort" in (results / "report.html").read_text()
    assert not any("is broken" in log.read_text() for log in results.glob("logs/**/*.log"))

    def measured_by_another_run(*targets):
        before = set(results.glob("records/*/*"))
        output = user.run(*targets)
        return {path.parent.name for path in set(results.glob("records/*/*")) - before}, output

    tables = [f"results/{name}.csv" for name in TABLES]
    assert measured_by_another_run(*tables)[0] == set()
    replace(package / "sorting.py", "is not the input in order", "is out of order")
    assert measured_by_another_run(*tables)[0] == set()
    replace(package / "sorting.py", "default_rng(0)", "default_rng(1)")
    suites, output = measured_by_another_run(*tables)
    assert suites == {"sorting", "load", "prefill"}
    assert "sorting: numpy: measuring again: the measuring code of steadybench_numpy changed" in output

    shutil.rmtree(user.site)
    user.python("-m", "steadybench", "report", "results", "--out", "again")
    for name in TABLES:
        assert (user.folder / "again" / f"{name}.csv").read_text() == (results / f"{name}.csv").read_text()
    assert "quicksort" in (user.folder / "again" / "report.html").read_text()


@pytest.fixture
def open_llama(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE / "src")
    llama = import_module("steadybench_numpy.llama").Llama
    return lambda folder, dtype="float32": llama(open_source(folder), dtype, [14], Device())


def test_the_engine_agrees_with_load_checkpoint(user, open_llama):
    folder = user.llama("tiny")
    model, expected = open_llama(folder), load_checkpoint(folder).logits([logits.prompt(53, 14)])[0, -1]
    for call in (model.prefill(14), model.decode(3, 14)):
        output = call.run()
        np.testing.assert_allclose(output[-1], expected, atol=1e-4, rtol=0)
        assert output.dtype == np.float32
        call.check(output)
        with pytest.raises(WrongOutput):
            call.check(output[:, ::-1])


@pytest.mark.parametrize(
    "change",
    [{"model_type": "qwen2"}, {"attention_bias": True}, {"rope_scaling": {"type": "linear", "factor": 2}}],
)
def test_the_engine_declines_what_it_does_not_implement(user, open_llama, change):
    with pytest.raises(Unsupported):
        open_llama(user.llama("tiny", **change))
