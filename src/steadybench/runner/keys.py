"""A point's key: the hash of all that can change its result."""

import json
import re
import subprocess
from dataclasses import replace
from typing import Any

from steadybench.files.bundle import launch_command
from steadybench.files.hashing import DIGEST_LENGTH, FileMemo, digest
from steadybench.files.text import leaves
from steadybench.measure.devices import Device
from steadybench.measure.environment import libraries_on, software
from steadybench.measure.remote import BETWEEN, WORKER
from steadybench.measure.suite import Json, Subject
from steadybench.runner.code import Code

MAX_SHOWN_CHARS = 40


class Keys:
    def __init__(self, hashes: FileMemo) -> None:
        self.code = Code(hashes)
        self._software: dict[tuple[str | None, tuple[str, ...]], Any] = {}

    def software(self, subject: Subject) -> Json:
        where = (subject.python, subject.libraries)
        if where not in self._software:
            found = software(subject.libraries) if subject.python is None else _foreign_software(subject)
            # Python's patch releases differ between machines that are otherwise set up alike.
            self._software[where] = found and found | {"python": ".".join(found["python"].split(".")[:2])}
        return self._software[where]

    def basis(self, subject: Subject, device: Device) -> dict[str, Any]:
        """What the keys of a subject's points share."""
        pacing = subject.pacing
        return {
            "suite": subject.suite,
            "identity": subject.identity,
            "device": device.identity(),
            "code": self.code.hashes(subject.builder, subject.method, WORKER, BETWEEN, *subject.code),
            **self.software(replace(subject, libraries=libraries_on(device, subject.libraries))),
            **{name: getattr(subject, name) for name in ("environment", "profile", "warmup", "repeats")},
            **({"cold_l2": subject.cold_l2, "energy": subject.energy} if device.kind == "cuda" else {}),
            # Not who the pacer is: ratios to different ones are joined when the table is made.
            **({"pacing": {"precision": pacing.precision, "budget_s": pacing.budget_s}} if pacing else {}),
        }


def point_keys(basis: Json, subject: Subject) -> list[str]:
    shared = digest(basis)
    return [digest([shared, point.case, point.params, point.mode]) for point in subject.points]


def _foreign_software(subject: Subject) -> dict[str, Any]:
    """Empty if the interpreter does not work; its job then says why."""
    command = [*launch_command("steadybench.measure.environment", subject.python), *subject.libraries]
    try:
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return {}


def differences(old: Json, new: Json) -> list[str]:
    """Between two bases, such as "jax 0.10.2 -> 0.12.1"."""
    before, after = (dict(leaves(json.loads(json.dumps(basis, default=str)))) for basis in (old, new))
    found = []
    for path in dict.fromkeys([*after, *before]):
        values = [str(side.get(path, "none")) for side in (before, after)]
        if values[0] != values[1]:
            name = ".".join(path[1:] or path)
            opaque = any(
                len(text) > MAX_SHOWN_CHARS or re.search(f"[0-9a-f]{{{DIGEST_LENGTH}}}", text)
                for text in values
            )
            if path[0] == "code":
                found.append(f"the measuring code of {name} changed")
            else:
                found.append(f"{name} changed" if opaque else f"{name} {values[0]} -> {values[1]}")
    return found
