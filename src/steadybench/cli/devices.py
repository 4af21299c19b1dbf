"""List the devices on this machine, by the names that the config takes. `devices: auto` uses them all."""

import argparse

from steadybench.measure.devices import Device
from steadybench.measure.environment import machine
from steadybench.pipeline.found import local_devices
from steadybench.toolchain.cpu import cpu_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def _describe(device: Device) -> str:
    if device.kind == "tpu":
        return "TPU"
    found = machine(device)
    if (gpu := found.gpu) is None:
        return f"{cpu_name()}, {found.cores} cores, {found.memory_mb:,} MB"
    labels = {
        "driver": "driver {}",
        "memory_mb": "{:,} MB",
        "sm_clock_mhz": "{} MHz",
        "foreign_processes": "in use by {}",
    }
    return ", ".join(
        [gpu["name"], *(label.format(gpu[key]) for key, label in labels.items() if gpu.get(key))]
    )


def main(args: argparse.Namespace) -> int:
    for device in local_devices():
        print(f"{device.name:8}{_describe(device)}")
    return 0
