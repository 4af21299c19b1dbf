"""The study's tables, as Markdown."""

import itertools
from collections.abc import Iterator, Sequence
from statistics import median

from plan import ALARMS, ALL, KINDS, PEER, TARGETS, Target

VERDICTS = ("same", "slower", "faster", "inconclusive")


def _table(title: str, rows: list[dict]) -> str:
    if not rows:
        return ""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def _count(trials: Sequence[dict], verdicts: Sequence[str]) -> int:
    return sum(trial["verdict"] in verdicts for trial in trials)


def _share(trials: Sequence[dict], verdicts: Sequence[str]) -> str:
    count = _count(trials, verdicts)
    return f"{count}/{len(trials)} ({count / len(trials):.1%})" if trials else ""


def _median(trials: Sequence[dict], key: str, form: str) -> str:
    values = [trial[key] for trial in trials if trial[key] is not None]
    return form.format(median(values)) if values else ""


def _conditions(trials: Sequence[dict], kind: str) -> Iterator[tuple[dict, list[dict]]]:
    for workload, neighbour in itertools.product(ALL, (False, True)):
        wanted = (kind, workload, neighbour)
        if own := [
            trial for trial in trials if (trial["kind"], trial["workload"], trial["neighbour"]) == wanted
        ]:
            yield {"Workload": workload, "Machine": "neighbour" if neighbour else "quiet"}, own


def _against(target: Target, trials: Sequence[dict]) -> dict:
    kind = KINDS[target.kind]
    own = [
        trial for trial in trials if trial["kind"] == target.kind and trial["workload"] in target.workloads
    ]
    share = _count(own, target.verdicts) / max(1, len(own))
    met = share <= target.share if target.at_most else share >= target.share
    return {
        "What": target.what,
        "Threshold": f"{kind.threshold:g}%",
        "Budget": " or ".join(f"{s:g}" for s in sorted({*map(kind.budget_s, target.workloads)})) + " s",
        "Target": f"at {'most' if target.at_most else 'least'} {target.share:.0%}",
        "Quiet": _share([trial for trial in own if not trial["neighbour"]], target.verdicts),
        "Neighbour": _share([trial for trial in own if trial["neighbour"]], target.verdicts),
        "All": _share(own, target.verdicts),
        "Met": ("yes" if met else "**no**") if own else "",
        "Median time": _median(own, "seconds", "{:.1f} s"),
    }


def _details(kind: str, workload: str, own: Sequence[dict]) -> dict:
    return {
        "Budget": f"{KINDS[kind].budget_s(workload):g} s",
        "Trials": len(own),
        **{f"`{verdict}`": _count(own, [verdict]) for verdict in VERDICTS},
        "Median ratio": _median(own, "ratio", "{:.4f}"),
        "Median pairs": _median(own, "pairs", "{:g}"),
        "Median time": _median(own, "seconds", "{:.1f} s"),
    }


def _peer(own: Sequence[dict]) -> dict:
    identical, slowdown = ([trial[side] for trial in own] for side in ("identical", "slowdown"))
    return {
        "Identical: false alarms": _share(identical, ALARMS),
        f"{KINDS[PEER].extra_steps}% more work: found": _share(slowdown, ["slower"]),
        "Called faster": _share(slowdown, ["faster"]),
    }


def report(trials: list[dict]) -> str:
    kinds = [kind for kind in KINDS if kind != PEER]
    details = [
        {"Kind": kind, **names, **_details(kind, names["Workload"], own)}
        for kind in kinds
        for names, own in _conditions(trials, kind)
    ]
    ours = [trial for trial in trials if trial["kind"] in kinds]
    alike = [trial for trial in ours if not KINDS[trial["kind"]].extra_steps]
    parts = [
        _table("Targets", [_against(target, trials) for target in TARGETS]),
        "A time is the whole command's, start-up included. "
        f"Outputs were said to differ in {sum(trial.get('outputs') == 'differ' for trial in ours)} of {len(ours)} "
        f"trials, and the memory of identical code in {sum(t.get('memory') in ('more', 'less') for t in alike)} "
        f"of {len(alike)}.\n",
        _table("By workload", details),
        _table("pyperf compare_to", [names | _peer(own) for names, own in _conditions(trials, PEER)]),
    ]
    return "\n".join(filter(None, parts))
