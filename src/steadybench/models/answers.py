"""What the report says of the model suites."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from steadybench.models import captions, ranking
from steadybench.models.tradeoff import QUALITY, Tradeoff
from steadybench.report.frames import places
from steadybench.report.page.answers import Answer, Line, Race, Tables, listed
from steadybench.report.page.grids import figure

_QUESTIONS = {
    "decode": "Decode at a context of {:,.0f}",
    "prefill": "Prefill of {:,.0f} tokens",
    "batch": "Best batch at a context of {:,.0f}",
}


def answers(tables: Tables) -> Iterator[Answer | Race]:
    timed = {name: ranking.timed(tables.get(name)) for name in _QUESTIONS}
    for name, rows in timed.items():
        yield from _races(rows, _QUESTIONS[name])
    yield from _smallest_cache(timed["decode"])
    if scored := ranking.tradeoffs(tables):
        yield _choices(scored)
    else:
        yield _pareto(timed["decode"], captions.how_to_score(tables.get(QUALITY)), *timed.values())
    yield _serving(ranking.completed(tables.get("serving")), *timed.values())


def _choices(scored: Sequence[Tradeoff]) -> Answer:
    lines, remarks = [], []
    for found in scored:
        place = f", on {found.place}" * (len(scored) > 1)
        lines += [Line(question + place, own.answer, own.reasons()) for question, own in found.choices()]
        if not found.timed:
            lines.append(Line(f"Speed{place}", "Not measured", "Add decode to the suites."))
        lines += [Line("", "", caveats)] if (caveats := found.caveats) else []
        only = f"Variants of {found.checkpoint}." if found.checkpoint else ""
        remarks += [only, f"Loss in percent: {found.choice.meaning}", found.source]
    remark = " ".join(dict.fromkeys(filter(None, remarks)))
    return Answer("Speed and quality", lines, remark, rank=-10, max_lines=None)


def _races(rows: pd.DataFrame, question: str) -> Iterator[Race]:
    remark = "† Random weights: real times, but no loss." if (rows["weights"] == "random").any() else ""
    if len(rows) and "checkpoint" not in ranking.naming(rows):
        remark = f"Variants of {rows['checkpoint'].iloc[0]}. {remark}".strip()
    batches = [f"in batches of {size:,.0f}" if size > 1 else "" for size in rows["batch_size"]]
    entries = ranking.named(rows).assign(
        rate=rows["rank_tokens_per_s"], detail=batches, point=rows["batch_size"]
    )
    for _, own in places(entries):
        best = ranking.at_shared(own).sort_values("rate", ascending=False, kind="stable")
        best = best.drop_duplicates("name")
        absent = own["name"].nunique() - len(best)
        note = f"Not measured at this length: {absent} more" if absent else ""
        yield Race(question.format(best["context"].iloc[0]), best, "tokens/s", note, remark)


def _smallest_cache(decode: pd.DataFrame) -> Iterator[Answer]:
    rows = ranking.by_cache(decode)
    if rows.empty:
        return
    groups = list(rows.groupby("kb_per_token"))
    lines = [Line("", listed(list(groups[0][1]["name"])), f"{groups[0][0]:,.6g} kB a token.")]
    for question, (size, own) in zip(("Next", "Largest"), groups[1:2] + groups[2:][-1:], strict=False):
        times = f", {size / groups[0][0]:.3g} times as much" if groups[0][0] else ""
        lines.append(Line(question, listed(list(own["name"])), f"{size:,.6g} kB a token{times}."))
    yield Answer("Smallest cache", lines, "The KV cache of one sequence, by formula.", rank=10)


def _pareto(decode: pd.DataFrame, advice: str, *others: pd.DataFrame) -> Answer:
    scored = decode[np.isfinite(decode["val_loss"])]
    if scored.empty:
        lines = [Line("", "None", "No checkpoint has a validation loss.")] if len(decode) else []
        return Answer("Pareto front", lines, advice, rank=10)
    rows = ranking.at_shared(scored)
    fronts = [
        (f"Loss against decode at a context of {own['context'].iloc[0]:,.0f}{place}", own, "rank_ms", "ms")
        for place, own in places(ranking.named(rows), *others)
    ]
    fronts += [("Loss against cache", ranking.by_cache(rows), "kb_per_token", "kB")]
    lines = []
    for question, own, cost, unit in fronts:
        for number, row in enumerate(ranking.pareto_front(own, cost).to_dict("records")):
            detail = f"loss {figure(row['val_loss'])}, {figure(row[cost], 3)} {unit} a token"
            lines.append(Line("" if number else question, row["name"], detail))
    absent = decode["checkpoint"].nunique() - rows["checkpoint"].nunique()
    times = "steady times where paced" if rows["paced"].any() else "medians"
    remark = f"No other checkpoint is better in both, going by {times}. Losses compare only on the same data."
    remark += f" Without a loss or that context: {absent}." if absent else ""
    remark = f"{remark} {captions.rounding_remark(rows, advice)}".strip()
    return Answer("Pareto front", lines, remark, rank=10, max_lines=None)


def _serving(table: pd.DataFrame, *others: pd.DataFrame) -> Answer:
    lines = []
    steady = table.reindex(columns=["steady_tokens_per_s"])["steady_tokens_per_s"].astype(float)
    table = table.assign(rate=steady.fillna(table["tokens_per_s"]))
    for place, own in places(ranking.named(table[table["hardware"] != ""]), *others):
        for (budget_mb, limit_ms), rows in own.groupby(["memory_budget_mb", "latency_limit_ms"], sort=False):
            question = f"Within {figure(budget_mb)} MB and {figure(limit_ms)} ms a token{place}"
            if rows["rate"].isna().all():
                lines.append(Line(question, "None", "No measured batch is within both limits."))
                continue
            best = rows.loc[rows["rate"].idxmax()]
            detail = f"{figure(best['rate'], 3)} tokens/s in batches of {best['batch_size']:,.0f}."
            lines.append(Line(question, best["name"], f"{detail} Limit: {best['limited_by']}."))
    remark = (
        "Decode only: prefill and queueing are left out, so a server delivers less. For how many users it takes, "
        "set `serving.prompt_tokens` and `output_tokens`, and see capacity.csv. From measured batches only. "
        "Memory is the weights and the KV cache."
    )
    return Answer(
        "Serving", lines, remark + " Paced rows go by their steady times." * bool(steady.notna().any())
    )
