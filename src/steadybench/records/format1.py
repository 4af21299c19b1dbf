"""Opens what release 0.1.0 stored. Its files are only read.

Its records hold no cells. `work/<suite>.merged.json` has those of the rows that were last merged; for any other
point they are worked out from its subject's name and its parameters, as that release's suites would have.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steadybench.records.record import Json, Record

RELEASE = "0.1.0"
_MODEL = r"(?P<checkpoint>.*) \((?P<engine>\w+), (?P<dtype>\w+)\)"
_SUBJECTS = {
    **dict.fromkeys(("prefill", "decode", "batch"), _MODEL),
    "head_to_head": _MODEL + " against (?P<baseline>.*)",
    "sparse": r"(?P<group>.*)-(?P<backend>\w+)",
    "cases": "(?P<file>.*)",
    "hat": "(?P<package>.*)",
}


def upgraded(record: Record) -> Record:
    record.steadybench = RELEASE
    for point in record.points:
        point.cells = {"case": point.result.case, "device": record.device["name"], **_subject_cells(record)}
        with contextlib.suppress(KeyError, TypeError, ValueError):  # a point that failed before it had any
            point.cells = {**point.cells, **_point_cells(record, vars(point.result))}
    return record


def _subject_cells(record: Record) -> dict[str, str]:
    match = re.fullmatch(_SUBJECTS.get(record.suite, ".*"), record.subject, re.DOTALL)
    return match.groupdict() if match else {}


def load_subject(record: Record) -> str | None:
    """The name of the subject that checked this one's checkpoint."""
    cells = _subject_cells(record) if _SUBJECTS.get(record.suite) == _MODEL else {}
    return "{checkpoint} ({engine})".format(**cells) if cells else None


def _point_cells(record: Record, result: Json) -> Json:
    params, mode = result["params"], result["mode"]
    if record.suite == "cases":
        text = " ".join(f"{name}={value}" for name, value in params.items())
        own = {f"param_{name}": value for name, value in params.items() if name != "#"}
        return {"group": result["group"], "mode": mode, "params": text, **own}
    if record.suite == "sparse":
        # Whether CUDA was allowed TF32 is not stored, so there the dtype stays as the parameter has it.
        dtypes = {"fp16": "float16", "fp32": "float32" if record.device["kind"] == "cpu" else "fp32"}
        own = {name: params[name] for name in ("layout", "channels", "shuffle", "batches") if name in params}
        unit = next(iter(result["rated"]), None)
        return {"mode": mode, "n": params["N"], "dtype": dtypes[params["dtype"]], "unit": unit, **own}
    if record.suite == "matmul":
        own = {"tiles": "x".join(map(str, params["tiles"]))} if "tiles" in params else {}
        own["interpreted"] = bool(own) and record.device["kind"] == "cpu"
        names = {name: params[name] for name in ("implementation", "dtype")}
        return names | dict(zip("nkm", params["shape"], strict=True)) | own
    return {} if record.suite == "hat" else params


def last_merges(results: Path) -> Iterator[dict[str, Any]]:
    """What its `work/` folder knows of each table, as a manifest's JSON."""
    settings = {}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        settings["serving"] = json.loads((results / "work/serving.recipe.json").read_bytes())["settings"]
    for path in sorted(results.glob("work/*.merged.json")):
        try:
            selection = json.loads(path.read_bytes())["selection"]
            found = {
                "format": 1,
                "suite": selection["suite"],
                "wanted": selection["wanted"],
                "settings": settings,
            }
        except (OSError, ValueError, KeyError, TypeError):  # its records still open by themselves
            continue
        yield found
