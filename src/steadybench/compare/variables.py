"""A side's environment variables, as `--env` gives them."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from steadybench.errors import BenchmarkError, warn
from steadybench.files.terminal import shown
from steadybench.measure.remote import THREADS, UNSET
from steadybench.measure.suite import Subject

Variables = Mapping[str, str | None]  # None unsets

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_END = rf"(?=\s+(?:{_NAME}=|unset\s+{_NAME})|\s*\Z)"
_SETTING = re.compile(
    rf"""\s*(?:unset\s+({_NAME})|({_NAME})=(?:'([^']*)'|"([^"]*)"|(.*?))){_END}""", re.DOTALL
)
# Libraries read the first only if the others are absent, and every worker is given those.
_HIDDEN_BY = {
    "OMP_NUM_THREADS": ("OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    "GOTO_NUM_THREADS": ("OPENBLAS_NUM_THREADS",),
    "NPROC": ("PJRT_NPROC",),
}
CHOOSE_A_DEVICE = ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS", "TPU_VISIBLE_CHIPS")


def parse_variables(text: str) -> dict[str, str | None]:
    """A value runs up to the next ` NAME=` or ` unset NAME`, unless it is in quotes."""
    found: dict[str, str | None] = {}
    position = 0
    while text[position:].strip():
        if not (setting := _SETTING.match(text, position)):
            raise BenchmarkError(
                f"--env: {shown(text)} is not a setting. Write NAME=VALUE, 'A=1 B=2', 'unset NAME', or '' for no "
                "change, and put the sides before --env."
            )
        unset, name, *values = setting.groups()
        found[unset or name] = next((value for value in values if value is not None), None)
        if re.search(",[A-Z][A-Z0-9]*_[A-Z0-9_]+=", values[-1] or ""):
            warn(f"--env: {name} is set to {shown(values[-1])}. Spaces, not commas, separate variables.")
        position = setting.end()
    return found


def changed(environment: Mapping[str, str], variables: Variables) -> dict[str, str]:
    return {name: value for name, value in {**environment, **variables}.items() if value is not None}


def with_variables(subject: Subject, variables: Variables, sets_own_threads: bool) -> Subject:
    """`sets_own_threads` is said of our engines and back ends, which ask the device and not the environment."""
    if not variables:
        return subject
    source, given = dict(subject.source), dict(variables)
    for name, hiding in _HIDDEN_BY.items():
        if name in variables:
            given = dict.fromkeys(hiding) | given
    count = re.match(r"[1-9]\d{0,3}\b", variables.get("OMP_NUM_THREADS") or "")
    if count and sets_own_threads:
        source[THREADS], given = int(count[0]), {"PJRT_NPROC": count[0], **given}
    if given.get("LD_LIBRARY_PATH") and (own := subject.environment.get("LD_LIBRARY_PATH")):
        given["LD_LIBRARY_PATH"] = f"{given['LD_LIBRARY_PATH']}{os.pathsep}{own}"
    if unset := sorted(name for name, value in given.items() if value is None):
        # Named in the environment too, so that the key holds them and sides that differ in them share no parent.
        source[UNSET], given["STEADYBENCH_UNSET"] = unset, " ".join(unset)
    return replace(subject, source=source, environment=changed(subject.environment, given))
