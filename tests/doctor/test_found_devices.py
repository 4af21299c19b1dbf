import shutil
from pathlib import Path

import pytest
from doctor_support import A100, H100, command, gpus

from steadybench.files.bundle import bundle
from steadybench.pipeline.config import load_config, parse_config
from steadybench.pipeline.found import for_run
from steadybench.toolchain import builds


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr(builds, "remembered", lambda: None)
    monkeypatch.setattr(builds, "torch_cuda", lambda: None)


def names(devices):
    return [device.name for device in devices]


def test_the_shipped_config_uses_the_gpu_and_one_that_names_no_device_does_not(monkeypatch):
    gpus(monkeypatch, "580.1", H100)
    assert names(load_config()["devices"]) == ["cpu"]
    shutil.copytree(bundle() / "config", Path("config"))
    assert names(load_config()["devices"]) == ["cpu", "cuda:0"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert names(load_config()["devices"]) == ["cpu"]


@pytest.mark.parametrize(
    ("given", "by_flag", "said"),
    [
        (
            "cpu",
            False,
            "leaves the GPUs cuda:0, cuda:1 (NVIDIA A100) idle. To use one, add cuda:0 to `devices`",
        ),
        ("cuda:0", True, "leaves the GPU cuda:1 (NVIDIA A100) idle. To use it, give `--device cuda:1`."),
        ("auto", False, ""),
    ],
)
def test_an_idle_gpu_is_told_of(monkeypatch, capsys, given, by_flag, said):
    gpus(monkeypatch, "580.1", A100, A100)
    monkeypatch.setattr(builds, "why_no_cuda", lambda: None)
    for_run(parse_config({"devices": given})["devices"], True, by_flag)
    told = capsys.readouterr().err
    assert said in told and told.count("\n") == bool(said)


@pytest.mark.parametrize(
    ("driver", "remembered", "said"), [("470.1", None, "needs driver 525"), ("580.1", "cpu", "setup cuda")]
)
def test_auto_leaves_out_a_gpu_that_set_up_did(monkeypatch, capsys, driver, remembered, said):
    gpus(monkeypatch, driver, A100)
    monkeypatch.setattr(builds, "remembered", lambda: remembered)
    assert names(for_run(parse_config({"devices": "auto"})["devices"], True, False)) == ["cpu"]
    assert said in capsys.readouterr().err


def test_a_broken_driver_is_not_taken_for_a_machine_without_a_gpu(monkeypatch, capsys):
    gpus(monkeypatch, "0")
    command(monkeypatch, "nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    assert names(for_run(parse_config({"devices": "auto"})["devices"], True, False)) == ["cpu"]
    assert "idle: nvidia-smi failed (Driver/library version mismatch)" in capsys.readouterr().err


def test_a_run_on_a_gpu_is_warned_of_cpu_builds(monkeypatch, capsys):
    gpus(monkeypatch, "580.1", A100)
    for_run(parse_config({"devices": "auto"})["devices"], True, False)
    assert "without CUDA, so rows on a GPU may fail. Run `scripts/setup cuda`" in capsys.readouterr().err


def test_a_scheduler_is_asked_for_one_of_the_submit_hosts_gpus_unless_more_are_named(monkeypatch):
    gpus(monkeypatch, "580.1", A100, A100, A100)
    devices = parse_config({"devices": "auto, cuda:2"})["devices"]
    assert names(for_run(devices, False, False)) == ["cpu", "cuda:0", "cuda:2"]


def test_a_login_node_with_cuda_builds_is_told_that_no_job_asks_for_a_gpu(monkeypatch, capsys):
    gpus(monkeypatch, "0")
    monkeypatch.setattr(builds, "remembered", lambda: "cuda13")
    assert names(for_run(parse_config({"devices": "auto"})["devices"], False, False)) == ["cpu"]
    assert "No job asks for a GPU" in capsys.readouterr().err
