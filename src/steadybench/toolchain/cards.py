"""What nvidia-smi says of this machine. Set-up asks before anything is installed, so this needs only Python."""

import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass, field

TIMEOUT_S = 20  # without persistence mode, each card takes a second or two to wake
_FIELDS = ("driver_version", "index", "uuid", "name", "compute_cap")


@dataclass(frozen=True)
class Card:
    name: str
    capability: int | None = None  # 75 for 7.5. Drivers before 510 do not tell

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability / 10})" if self.capability else self.name


@dataclass(frozen=True)
class Survey:
    cards: tuple[Card, ...] = ()  # those that CUDA_VISIBLE_DEVICES leaves, in its order
    driver: str = ""
    fault: str | None = None  # why an nvidia-smi that is there told nothing
    processor: str = field(default_factory=platform.machine)


class _NoAnswer(Exception):
    pass


def _query(fields: tuple[str, ...], timeout_s: float) -> list[dict[str, str]]:
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, text=True, errors="replace", **pipes)  # type: ignore[call-overload]
    try:
        said = process.communicate(timeout=timeout_s)[0]
    except subprocess.TimeoutExpired:
        process.kill()  # and no wait: one that is stuck in the driver cannot die
        raise
    rows = ([cell.strip() for cell in line.split(",")] for line in said.splitlines())
    found = [row for row in rows if len(row) == len(fields) and re.fullmatch(r"\d+(\.\d+)*", row[0])]
    if not found and "No devices were found" not in said:
        raise _NoAnswer(said.strip().partition("\n")[0][:200] or f"exit status {process.returncode}")
    return [dict(zip(fields, row, strict=True)) for row in found]


def _visible(rows: list[dict[str, str]], setting: str | None) -> list[dict[str, str]]:
    """CUDA stops at the first name that is no card's. nvidia-smi does not list MIG instances, so they keep all."""
    if setting is None or "MIG-" in setting:
        return rows
    chosen = []
    for name in map(str.strip, setting.split(",")):
        is_uuid = name.startswith("GPU-")
        named = [row for row in rows if (row["uuid"].startswith(name) if is_uuid else row["index"] == name)]
        if not named:
            break
        chosen.append(named[0])
    return chosen


def _card(row: dict[str, str]) -> Card:
    digits = re.fullmatch(r"(\d+)\.(\d)", row.get("compute_cap", ""))
    return Card(row["name"], int(digits[1] + digits[2]) if digits else None)


def survey(timeout_s: float = TIMEOUT_S) -> Survey:
    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if setting == "" or not shutil.which("nvidia-smi"):
        return Survey()
    try:
        try:
            rows = _query(_FIELDS, timeout_s)
        except _NoAnswer:
            rows = _query(_FIELDS[:-1], timeout_s)
    except subprocess.TimeoutExpired:
        return Survey(fault=f"nvidia-smi gave no answer in {timeout_s:g} s")
    except (_NoAnswer, OSError) as error:
        return Survey(fault=f"nvidia-smi failed ({str(error).rstrip('.')})")
    return Survey(tuple(map(_card, _visible(rows, setting))), rows[0]["driver_version"] if rows else "")
