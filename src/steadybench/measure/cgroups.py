"""The limits that a container or a scheduler sets through Linux's control groups, version 1 or 2."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

ROOT, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _groups(controller: str) -> Iterator[tuple[Path, bool]]:
    """The folders of this process's group and its parents, and whether they are of version 2.

    A container may have its own group mounted as the root, where the other folders then do not exist.
    """
    try:
        lines = MEMBERSHIP.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for _, controllers, path in (line.split(":", 2) for line in lines if line.count(":") >= 2):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for mount in dict.fromkeys([controllers, controllers and controller]):
                yield from ((ROOT / mount / group, not controllers) for group in (own, *own.parents))


def core_quota() -> int | None:
    """In whole cores, and at least one."""
    quotas = []
    for folder, is_v2 in _groups("cpu"):
        names = ["cpu.max"] if is_v2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with contextlib.suppress(OSError, ValueError):  # no limit there, or "max"
            quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
            quotas += [max(1, quota // period)] if quota > 0 else []
    return min(quotas, default=None)


def memory_limits() -> list[tuple[int, int]]:
    """(limit, room left) of each group. File cache counts as room."""
    limits = []
    for folder, is_v2 in _groups("memory"):
        name, count = ("memory.max", "anon") if is_v2 else ("memory.limit_in_bytes", "total_rss")
        with contextlib.suppress(OSError, ValueError, KeyError):  # no limit there, or "max"
            limit = int((folder / name).read_text())
            used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            limits.append((limit, limit - int(used[count])))
    return limits
