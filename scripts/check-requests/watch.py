"""The most memory that a command and all its descendants hold at once. Linux only."""

import contextlib
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import psutil

POLL_S, LIST_EVERY_S = 0.02, 0.25
NEW_HIGH = 1.02  # an exact count is slow, so it is taken only when the quick one has grown by this factor


def _kilobytes(lines: Sequence[str], *names: str) -> int:
    return sum(int(line.split()[1]) for line in lines if line.startswith(names))


def _lines(pid: int, name: str) -> list[str]:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace").splitlines()
    except OSError:
        return []


def held_mb(pids: Sequence[int]) -> float:
    """Pages that forked processes share count once. So do the pages of a mapped file, such as weights."""
    own, files = 0, Counter[str]()
    for pid in pids:
        own += _kilobytes(_lines(pid, "smaps_rollup"), "Pss_Anon:", "Pss_Shmem:")
        mapped, inode = Counter[str](), "0"
        for line in _lines(pid, "smaps"):
            if not line[0].isupper():
                inode = line.split()[4]
            elif inode != "0" and line.startswith(("Rss:", "Anonymous:")):
                mapped[inode] += int(line.split()[1]) * (1 if line.startswith("Rss:") else -1)
        files |= mapped
    return (own + files.total()) * 1024 / 1e6


def watched(command: Sequence[str]) -> tuple[float, float]:
    """Its peak in MB, and its seconds."""
    start, peak_mb, counted_at, listed_at = time.monotonic(), 0.0, 0, 0.0
    process = subprocess.Popen(command)
    pids = [process.pid]
    while process.poll() is None:
        if time.monotonic() - listed_at > LIST_EVERY_S:
            listed_at = time.monotonic()
            with contextlib.suppress(psutil.Error):
                pids = [process.pid, *(each.pid for each in psutil.Process(process.pid).children(True))]
        quick = sum(_kilobytes(_lines(pid, "status"), "VmRSS:") for pid in pids)
        if quick > NEW_HIGH * counted_at:
            peak_mb, counted_at = max(peak_mb, held_mb(pids)), quick
        time.sleep(POLL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak_mb, time.monotonic() - start
