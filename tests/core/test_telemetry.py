"""No worker reports to a library's makers, or touches the user's settings for that."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from steadybench.cases.suite import file_subject
from steadybench.measure.devices import Device, bound_environment
from steadybench.measure.forks import Parents
from steadybench.measure.telemetry import TELEMETRY_OFF
from steadybench.plugin import PlanContext
from steadybench.runner.crew import BOTH, Bench, Start
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import sampler

CASE = """
import json, os
from steadybench import BenchmarkCase
from steadybench.measure.case import Sampling

SEEN = json.dumps(dict(os.environ))
CASES = [BenchmarkCase("case", "", ({},), dict, dict, len, details=lambda *_: {"seen": SEEN}, modes=["hot_op"],
                       sampling=Sampling(warmup=0, repeats=2))]
"""
# The sender is replaced before anything can use it, so nothing leaves this machine whatever the variables say.
IMPORT_OPENVINO = """
from openvino_telemetry.utils.sender import TelemetrySender
sent = []
TelemetrySender.send = lambda self, backend, message: sent.append(message)
import openvino
print(len(sent))
"""


@pytest.mark.parametrize("forked", [(), BOTH])
def test_a_users_case_has_it_off_and_sees_the_users_home(tmp_path, monkeypatch, forked):
    for name in TELEMETRY_OFF:
        monkeypatch.setenv(name, "0")
    monkeypatch.delenv("CI", raising=False)
    (path := tmp_path / "bench.py").write_text(CASE)
    parents = Parents()
    runner = Runner(Bench(Device(), parents=parents, scratch=tmp_path / "scratch"))
    try:
        subject = file_subject(path, PlanContext({}, tmp_path))
        (found,) = runner.serve([subject], sampler(True), Start(forked=forked, cold=()))
    finally:
        parents.close()
    seen = json.loads(found.details["seen"])
    assert TELEMETRY_OFF.items() <= seen.items()
    assert (seen.get("HOME"), seen.get("CI")) == (os.environ.get("HOME"), None)
    assert {os.environ[name] for name in TELEMETRY_OFF} == {"0"}


@pytest.mark.skipif(find_spec("openvino") is None, reason="needs openvino")
def test_openvino_sends_nothing_and_leaves_the_home_folder_alone(tmp_path):
    (home := tmp_path / "home").mkdir()
    users = {"HOME": str(home), "PATH": os.environ["PATH"]}

    def sent_under(variables):
        command = [sys.executable, "-c", IMPORT_OPENVINO]
        return int(subprocess.run(command, env=variables, capture_output=True, check=True).stdout)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in home.rglob("*")}

    assert (sent_under(bound_environment(Device(), users)), files()) == (0, {})
    assert sent_under(users) > 0 and files()  # so the fake sender would have seen it
    (home / "intel" / "openvino_telemetry").write_text("1")  # the user has opted in
    before = files()
    assert (sent_under(bound_environment(Device(), users)), files()) == (0, before)
