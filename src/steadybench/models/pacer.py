"""Which checkpoint the model suites' jobs take turns with."""

import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.settings import Schema, Setting, nearest, percent, positive_number, text
from steadybench.measure.suite import Json, Pacing, Subject
from steadybench.models.needs.size import size_of
from steadybench.models.own import OWN
from steadybench.models.search import demo_folder
from steadybench.models.variants import NAMING
from steadybench.plugin.kinds import PlanContext, Source
from steadybench.records.varied import varied_keys

AUTO, NONE = "auto", "none"


def _precision(value: object) -> float:
    if not (amount := percent(value)):
        raise ValueError("expected a percentage above 0, such as 5")
    return amount


def _pacer(value: object) -> str:
    return NONE if value is False else text(value)  # YAML reads `off` and `no` so


SETTINGS: Schema = {
    "pacer": Setting(
        AUTO,
        _pacer,
        "the checkpoint or variant that the others take turns with: a name, none, or auto (such as the baseline)",
    ),
    "precision": Setting(5.0, _precision, "percent: a job adds pairs until its ratios are known this well"),
    "pacing_budget_s": Setting(
        20.0,
        positive_number,
        "seconds that a job may spend on further pairs; three times that across engines",
    ),
}


def max_context(subject: Subject) -> float:
    return stated_context(Source.from_json(subject.source) if subject.source else None)


def stated_context(source: Source | None) -> float:
    """Infinite where the config does not tell; the worker then says what is wrong with it."""
    from steadybench.models.readers.formats import read_architecture
    from steadybench.models.readers.gguf_header import read_gguf_header

    if source is None:
        return math.inf
    with contextlib.suppress(Exception):
        if source.format == "gguf":
            metadata = read_gguf_header(source.weight_files[0]).metadata
            return int(metadata[f"{metadata['general.architecture']}.context_length"]) or math.inf
        if source.ready_made:
            return int(source.config.get("n_positions") or source.config["max_position_embeddings"])
        return read_architecture(source).max_context
    return math.inf


def _longest_context(config: Json) -> int:
    request = sum(max(config["serving"][name] or [0]) for name in ("prompt_tokens", "output_tokens"))
    return max(
        *config["prefill"]["lengths"], *config["decode"]["contexts"], config["batch"]["context"], request
    )


def _millions(subject: Subject) -> int:
    """Of parameters. The demos count as equal, since they are made to be."""
    source = Source.from_json(subject.source) if subject.source else None
    if source is None or source.config_path.resolve().parent.parent == demo_folder():
        return 0
    return round(size_of(source, subject.files).parameters / 1e6)


def _chosen(able: Sequence[Subject], config: Json) -> str:
    """Of those that hold the most of the sweeps, one of middling size: it is then like most of the others.

    An ablation is read against its first architecture.
    """
    # How much a model of the user's own holds is not known until it is loaded.
    able = [each for each in able if each.columns["engine"] != OWN] or able
    by_name = {subject.columns["checkpoint"]: subject for subject in able}
    reach = {name: min(max_context(each), _longest_context(config)) for name, each in by_name.items()}
    most = max(reach.values())
    names = [name for name in reach if reach[name] == most]
    if all(varied_keys(each.columns) for each in able):
        return names[0]
    return sorted(names, key=lambda name: _millions(by_name[name]))[(len(names) - 1) // 2]


def _remembered(able: Sequence[Subject], context: PlanContext) -> str:
    """Earlier choices are kept, so that a run of other checkpoints in between changes nothing."""
    path, earlier = context.scratch / "pacers.json", []
    with contextlib.suppress(OSError, ValueError, TypeError):
        earlier = list(map(str, json.loads(path.read_bytes())))
    names = {subject.columns["checkpoint"] for subject in able}
    if (name := next((name for name in earlier if name in names), None)) is None:
        name = _chosen(able, context.config)
        with contextlib.suppress(BenchmarkError):
            write_atomically(path, json.dumps([*earlier, name]))
    return name


def _pacer_name(subjects: Sequence[Subject], context: PlanContext) -> str | None:
    given, names = context.config["pacer"], [subject.columns["checkpoint"] for subject in subjects]
    if given in names and given not in (AUTO, NONE):
        return given
    if given.lower() == NONE:
        return None
    if given.lower() != AUTO:
        raise BenchmarkError(
            f"`pacer`: no checkpoint is named {given!r}. Did you mean {nearest(given, names)!r}? Or use auto or none."
        )
    if context.config.get("baseline") in names:
        return context.config["baseline"]
    able = [subject for subject in subjects if not all(point.outcome for point in subject.points)]
    return _remembered(able, context) if able else names[0]


def paced(context: PlanContext, subjects: Sequence[Subject]) -> list[Subject]:
    """The pacer in its first engine and dtype ranks first, then its others, then the other checkpoints."""
    config, pacer = context.config, _pacer_name(subjects, context)
    kinds = [tuple(subject.columns[name] for name in NAMING[1:]) for subject in subjects]
    order = {kind: place for place, kind in enumerate(dict.fromkeys(kinds))}
    found = []
    for place, (subject, kind) in enumerate(zip(subjects, kinds, strict=True)):
        name = subject.columns["checkpoint"]
        rank = order[kind] if name == pacer else len(subjects) * (1 + order[kind]) + place
        title = subject.name if len(order) > 1 else name
        pacing = Pacing(
            rank, title, " ".join(kind).strip(), config["precision"] / 100, config["pacing_budget_s"]
        )
        columns = {
            **subject.columns,
            "steady_ms": None,
        }  # so that the table has a paced one's columns in any case
        found.append(replace(subject, columns=columns, pacing=pacing if pacer else None))
    return found
