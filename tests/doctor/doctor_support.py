"""Stand-ins for a machine's commands and for NVML."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

K80, V100, T4 = ("Tesla K80", "3.7"), ("Tesla V100", "7.0"), ("Tesla T4", "7.5")
A100, H100, B200 = ("NVIDIA A100", "8.0"), ("NVIDIA H100 80GB HBM3", "9.0"), ("NVIDIA B200", "10.0")


def command(monkeypatch, name, script):
    (folder := Path("bin").absolute()).mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def nvidia_smi(monkeypatch, driver, *cards):
    """One before driver 510 does not know `compute_cap`."""
    rows = [f"{driver}, {index}, GPU-{index}abc, {name}" for index, (name, _) in enumerate(cards)]
    plain = "\n".join(rows)
    full = "\n".join(f"{row}, {capability}" for row, (_, capability) in zip(rows, cards, strict=True))
    refusal = "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2"
    answer = f"echo '{full}'" if int(driver.partition(".")[0]) >= 510 else refusal
    script = f"case $1 in *compute_cap*) {answer};; *) echo '{plain}';; esac"
    command(monkeypatch, "nvidia-smi", script if cards else "echo 'No devices were found'; exit 6")


class NVMLError(Exception):
    pass


class _Nvml(SimpleNamespace):
    def __getattr__(self, name):
        def unsupported(*_):
            raise NVMLError("Not Supported")

        return unsupported


def gpus(monkeypatch, driver, *cards):
    """As both nvidia-smi and NVML tell of them."""

    def handle(index):
        if index >= len(cards):
            raise NVMLError("Invalid Argument")
        return index

    nvidia_smi(monkeypatch, driver, *cards)
    library = _Nvml(
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlSystemGetDriverVersion=lambda: driver,
        nvmlDeviceGetHandleByIndex=handle,
        nvmlDeviceGetName=lambda index: cards[index][0],
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
