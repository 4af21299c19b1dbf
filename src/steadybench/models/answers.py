"""What the report says of the model suites."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from steadybench.models import captions, ranking
from steadybench.models.guides import guides
from steadybench.models.tradeoff import QUALITY, Tradeoff
from steadybench.report import frames, leads
from steadybench.report.frames import places
from steadybench.report.page.answers import Answer, Found, Line, Race, Tables, lead, listed, standing
from steadybench.report.page.guides import literal
from steadybench.report.units import figure

_QUESTIONS = {
    "decode": "Decode at a context of {:,.0f}",
    "prefill": "Prefill of {:,.0f} tokens",
    "batch": "Best batch at a context of {:,.0f}",
    "train": "Training on sequences of {:,.0f} tokens",
}
_POINT = ["engine", "dtype", "settings", "device", "hardware", "context", "batch_size"]
_HOW_TO_ESTIMATE = (
    "For how many users it takes, set `serving.prompt_tokens` and `output_tokens`: see capacity.csv."
)
_VERDICTS = {"slower": "slower than", "faster": "faster than", "same": "as fast as"}


def answers(tables: Tables) -> Iterator[Found]:
    yield from guides(tables)
    timed = {name: ranking.timed(tables.get(name)) for name in _QUESTIONS}
    duels = ranking.completed(frames.completed(tables.get("head_to_head"), ["case", "baseline", "verdict"]))
    for name, rows in timed.items():
        yield from _races(name, rows, duels)
    yield from _smallest_cache(timed["decode"])
    if scored := ranking.tradeoffs(tables):
        yield _choices(scored)
    else:
        yield _pareto(timed["decode"], duels, captions.how_to_score(tables.get(QUALITY)), *timed.values())
    advice = "" if len(tables.get("capacity", ())) else _HOW_TO_ESTIMATE
    yield _serving(ranking.completed(tables.get("serving")), timed["batch"], advice, *timed.values())


def _choices(scored: Sequence[Tradeoff]) -> Answer:
    lines, remarks = [], []
    for found in scored:
        place = f", on {found.place}" * (len(scored) > 1)
        lines += [Line(question + place, own.answer, own.reasons()) for question, own in found.choices()]
        if not found.timed:
            lines.append(Line(f"Speed{place}", "Not measured", "Add decode to the suites."))
        lines += [Line("", "", caveats)] if (caveats := found.caveats) else []
        only = f"Variants of {literal(found.checkpoint)}." if found.checkpoint else ""
        remarks += [only, f"Loss in percent: {found.choice.meaning}", found.source]
    remark = " ".join(dict.fromkeys(filter(None, remarks)))
    return Answer("Speed and quality", lines, remark, rank=-10, max_lines=None)


def _settled(suite: str, rows: pd.DataFrame, duels: pd.DataFrame) -> dict[frozenset[str], str]:
    """The verdicts between `rows` that were reached at these very points."""
    if (duels := duels[duels["case"] == suite]).empty:
        return {}
    names = rows[[*_POINT, "checkpoint", "name"]]
    baselines = names.rename(columns={"checkpoint": "baseline", "name": "other"})
    decided = duels.loc[duels["verdict"].isin(_VERDICTS), [*_POINT, "checkpoint", "baseline", "verdict"]]
    return {
        frozenset((row.name, row.other)): f"Head to head, {row.name} is {_VERDICTS[row.verdict]} {row.other}"
        for row in decided.merge(names).merge(baselines).itertuples()
    }


def _in_batches(size: float) -> str:
    """It ends in a word, as a figure may begin the next sentence."""
    return f"in batches of {size:,.0f} sequence{'s' * (size != 1)}"


def _races(suite: str, rows: pd.DataFrame, duels: pd.DataFrame) -> Iterator[Race]:
    remark = "† Random weights: real times, but no loss." if (rows["weights"] == "random").any() else ""
    if len(rows) and "checkpoint" not in ranking.naming(rows):
        remark = f"Variants of {literal(rows['checkpoint'].iloc[0])}. {remark}".strip()
    batches = [_in_batches(size) if size > 1 else "" for size in rows["batch_size"]]
    entries = ranking.named(rows).assign(
        rate=rows["rank_tokens_per_s"], detail=batches, point=rows["batch_size"]
    )
    for _, own in places(entries):
        best = ranking.at_shared(own).sort_values("rate", ascending=False, kind="stable")
        best = best.drop_duplicates("name")
        absent = own["name"].nunique() - len(best)
        note = f"Not measured at this length: {absent} more" if absent else ""
        can_duel = duels.empty and suite in ("prefill", "decode") and best["checkpoint"].is_unique
        yield Race(
            _QUESTIONS[suite].format(best["context"].iloc[0]),
            best,
            "tokens/s",
            note,
            remark,
            advice="set `baseline`" * can_duel,
            settled=_settled(suite, best, duels),
        )


def _smallest_cache(decode: pd.DataFrame) -> Iterator[Answer]:
    rows = ranking.by_cache(decode)
    if rows.empty:
        return
    groups = list(rows.groupby("kb_per_token"))
    lines = [Line("", listed(list(groups[0][1]["name"])), f"{groups[0][0]:,.6g} kB a token.")]
    for question, (size, own) in zip(("Next", "Largest"), groups[1:2] + groups[2:][-1:], strict=False):
        times = f", {size / groups[0][0]:.3g} times as much" if groups[0][0] else ""
        lines.append(Line(question, listed(list(own["name"])), f"{size:,.6g} kB a token{times}."))
    yield Answer(
        "Smallest cache", lines, "The KV cache that one sequence needs, without spare room.", rank=10
    )


def _step(row: leads.Cells, rows: pd.DataFrame, settled: Collection[frozenset[str]]) -> str:
    """Its time, and the other `rows` that may be as fast, which could change its place on a front."""
    own, *others = ({**each, "rate": 1 / each["rank_ms"]} for each in (row, *rows.to_dict("records")))
    pairs = {each["name"]: sorted((own, each), key=lambda one: one["rank_ms"]) for each in others}
    ties = [name for name, pair in pairs.items() if name != row["name"] and not lead(*pair).is_clear]
    ties = [name for name in ties if frozenset((name, row["name"])) not in settled]
    against = listed(ties) if len(ties) < 3 else f"{len(ties)} others"
    parts = [leads.with_interval(row["rank_ms"], "ms a token", row, is_rate=False)]
    return ". ".join(
        [*parts, *[f"In speed, too close to call against {against}"] * bool(ties), *leads.flagged(row)]
    )


def _pareto(decode: pd.DataFrame, duels: pd.DataFrame, advice: str, *others: pd.DataFrame) -> Answer:
    scored = decode[np.isfinite(decode["val_loss"])]
    if scored.empty:
        can_score = (decode["weights"] != "random").any()
        lines = [Line("", "None", "No checkpoint has a validation loss.")] if can_score else []
        return Answer("Pareto front", lines, advice, rank=10)
    rows = ranking.at_shared(scored)
    fronts = [
        (f"Loss against decode at a context of {own['context'].iloc[0]:,.0f}{place}", own, "rank_ms")
        for place, own in places(ranking.named(rows), *others)
    ]
    fronts += [("Loss against cache", ranking.by_cache(rows), "kb_per_token")]
    lines = []
    for question, own, cost in fronts:
        settled = _settled("decode", own, duels)
        for number, row in enumerate(ranking.pareto_front(own, cost).to_dict("records")):
            size = _step(row, own, settled) if cost == "rank_ms" else f"{figure(row[cost], 3)} kB a token"
            lines.append(
                Line("" if number else question, row["name"], f"loss {figure(row['val_loss'])}, {size}")
            )
    absent = decode["checkpoint"].nunique() - rows["checkpoint"].nunique()
    times = "steady times where paced" if rows["paced"].any() else "medians"
    remark = f"No other checkpoint is better in both, going by {times}. Losses compare only on the same data."
    remark += f" Without a loss or that context: {absent}." if absent else ""
    remark = f"{remark} {captions.rounding_remark(rows, advice)}".strip()
    return Answer("Pareto front", lines, remark, rank=10, max_lines=None)


def _serving(table: pd.DataFrame, batch: pd.DataFrame, advice: str, *others: pd.DataFrame) -> Answer:
    point = [*ranking.SUBJECT, "hardware", "batch_size"]
    errors = batch.drop_duplicates(point)[[*point, "curve_error_pct"]]
    table = table.drop(columns="curve_error_pct").merge(errors, how="left", on=point)
    table = frames.completed(table, [], ["steady_tokens_per_s", "latency_ms"])
    table = table.assign(
        rate=table["steady_tokens_per_s"].fillna(table["tokens_per_s"]),
        median_ms=table["latency_ms"],
        point=table["batch_size"],
        detail=list(map(_in_batches, table["batch_size"])),
    )
    lines = []
    for place, own in places(ranking.named(table[table["hardware"] != ""]), *others):
        for (budget_mb, limit_ms), rows in own.groupby(["memory_budget_mb", "latency_limit_ms"], sort=False):
            limits = f"{figure(budget_mb)} MB and {figure(limit_ms)} ms a token"
            question = f"Within {limits}, at a context of {figure(rows['context'].max())}{place}"
            best = (
                rows.dropna(subset="rate")
                .sort_values("rate", ascending=False, kind="stable")
                .to_dict("records")
            )
            if best:
                detail = f"{standing(best, 'tokens/s')} Limit: {best[0]['limited_by']}."
                lines.append(Line(question, best[0]["name"], detail))
            else:
                lines.append(Line(question, "None", "No measured batch is within both limits."))
    remark = (
        "Decode only: prefill and queueing are left out, so a server delivers less. From measured batches only. "
        "Memory is the weights and the KV cache."
    )
    return Answer("Serving", lines, f"{remark} {advice}".strip())
