"""What the report opens with."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from steadybench.report import ranking
from steadybench.report.limits import OVER_PEAK_PCT
from steadybench.report.page.caveats import parameters
from steadybench.report.page.grids import figure

MAX_LINES = 8  # the tables have the rest
MAX_NAMES = 5
_VERDICT_ORDER = ("slower", "faster", "inconclusive", "same")


@dataclass(frozen=True)
class Line:
    question: str
    name: str
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    title: str
    lines: Sequence[Line]
    remark: str = ""


@dataclass(frozen=True)
class Race:
    """Comparable rows of one device, best first. `cost` is the time for a unit of work."""

    question: str
    rows: list[dict[str, Any]]
    absent: int = 0  # entries that were measured, but not at this point


def answers(tables: Mapping[str, pd.DataFrame]) -> list[Answer]:
    prefill, decode, batch, matmul = (
        ranking.timed(tables.get(name, pd.DataFrame())) for name in ("prefill", "decode", "batch", "matmul")
    )
    several = len({key for table in (prefill, decode, batch, matmul) for key, _ in _places(table, True)}) > 1
    races = [
        *_model_races(decode, "Decode at a context of {:,.0f}", several),
        *_model_races(prefill, "Prefill of {:,.0f} tokens", several),
        *_model_races(batch, "Best batch at a context of {:,.0f}", several),
        *_matmul_races(matmul, several),
    ]
    has_random = any((table["weights"] == "random").any() for table in (prefill, decode, batch))
    found = [
        _fastest(races, "† Random weights: real times, but no loss." if has_random else ""),
        _smallest_cache(decode),
        _pareto(decode, several),
        _too_close(races),
        _head_to_head(tables.get("head_to_head", pd.DataFrame())),
        _serving(tables.get("serving", pd.DataFrame()), several),
        _sparse(ranking.timed(tables.get("sparse", pd.DataFrame()))),
        _nearest_limit(tables),
    ]
    return [answer for answer in found if answer is not None]


def _places(rows: pd.DataFrame, several: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each device and hardware, after the words that name it if there are `several`."""
    for (device, hardware), own in rows.groupby(["device", "hardware"], sort=False):
        yield f", on {device} ({hardware})" if several else "", own


def _named(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(name=ranking.marked(ranking.entry_names(rows), rows))


def _listed(names: Sequence[str]) -> str:
    more = f"; and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return "; ".join(names[:MAX_NAMES]) + more


def _capped(title: str, lines: Sequence[Line], remark: str) -> Answer | None:
    more = f" The tables have {len(lines) - MAX_LINES} more." if len(lines) > MAX_LINES else ""
    return Answer(title, lines[:MAX_LINES], remark + more) if lines else None


def _model_races(rows: pd.DataFrame, question: str, several: bool) -> Iterator[Race]:
    for place, own in _places(_named(rows), several):
        shared = ranking.at_shared(own)
        best = shared.sort_values("tokens_per_s", ascending=False, kind="stable").drop_duplicates("name")
        best = best.assign(cost=1 / best["tokens_per_s"], rate=best["tokens_per_s"], unit="tokens/s")
        absent = own["name"].nunique() - len(best)
        yield Race(question.format(shared["context"].iloc[0]) + place, best.to_dict("records"), absent)


def _matmul_races(rows: pd.DataFrame, several: bool) -> Iterator[Race]:
    rows = rows[rows["flops"] > 0]
    if rows.empty:
        return
    rows = rows.assign(cost=rows["median_ms"], rate=rows["flops"] / rows["median_ms"] / 1e6, unit="GFLOP/s")
    tiles = rows.reindex(columns=["tiles"])["tiles"].astype(object).fillna("").astype(str)
    rows["name"] = (rows["implementation"] + " " + tiles).str.strip()
    rows["shape"] = [
        ", ".join(filter(None, [parameters(row), row["dtype"]])) for row in rows.to_dict("records")
    ]
    for place, own in _places(rows, several):
        for (shape, _), same in own.groupby(["shape", "flops"], sort=False):
            yield Race(f"Matrix product ({shape}){place}", same.sort_values("cost").to_dict("records"))


def _rate(row: Mapping[str, Any]) -> str:
    text = f"{figure(row['rate'], 3)} {row['unit']}"
    if pd.notna(row["ci_low_ms"]):
        low, high = (
            figure(row["rate"] * row["median_ms"] / row[end], 3) for end in ("ci_high_ms", "ci_low_ms")
        )
        text += f" ({low} to {high})"
    return text + (f" in batches of {row['batch_size']:,.0f}" if row["batch_size"] > 1 else "")


def _fastest(races: Sequence[Race], remark: str) -> Answer | None:
    lines = []
    for race in races:
        leader, *others = race.rows
        parts = [_rate(leader)]
        if ties := [row["name"] for row in others if ranking.too_close(leader, row)]:
            parts.append(f"Too close to call against {_listed(ties)}")
        elif others:
            parts.append(f"{others[0]['cost'] / leader['cost']:.2f} times as fast as {others[0]['name']}")
        parts += ["Flagged " + ", ".join(leader["flags"].split())] if leader["flags"] else []
        parts += [f"Not measured at this length: {race.absent} more"] if race.absent else []
        lines.append(Line(race.question, leader["name"], ". ".join(parts) + "."))
    return _capped(
        "Fastest",
        lines,
        f"In brackets: the 95% interval over rounds; a rerun often falls outside it. {remark}",
    )


def _too_close(races: Sequence[Race]) -> Answer | None:
    if all(len(race.rows) < 2 for race in races):
        return None
    lines = []
    for race in races:
        pairs = [pair for pair in pairwise(race.rows) if ranking.too_close(*pair)]
        if pairs:
            named = [f"{a['name']} and {b['name']} ({b['cost'] / a['cost'] - 1:.0%} apart)" for a, b in pairs]
            lines.append(Line(race.question, "", _listed(named)))
    return _capped(
        "Too close to call",
        lines or [Line("", "None", "Each place in the rankings is clear of the next.")],
        f"Neighbours in a ranking that are within {ranking.CLOSE_RATIO - 1:.0%}, or whose intervals overlap; "
        f"with one round, within a factor of {ranking.CLOSE_RATIO_WITHOUT_INTERVAL:g}. "
        "To settle a pair, set `baseline` or run `steadybench compare`.",
    )


def _smallest_cache(decode: pd.DataFrame) -> Answer | None:
    rows = _named(decode.dropna(subset=["kv_cache_mb"]).assign(engine=""))
    if rows.empty:
        return None
    rows = rows.assign(size=ranking.cache_kb_per_token(rows)).sort_values("context").drop_duplicates("name")
    groups = list(rows.groupby("size"))
    lines = [Line("", _listed(list(groups[0][1]["name"])), f"{groups[0][0]:,.6g} kB a token.")]
    for question, (size, own) in zip(("Next", "Largest"), groups[1:2] + groups[2:][-1:], strict=False):
        times = f", {size / groups[0][0]:.3g} times as much" if groups[0][0] else ""
        lines.append(Line(question, _listed(list(own["name"])), f"{size:,.6g} kB a token{times}."))
    return Answer("Smallest cache", lines, "The KV cache of one sequence, by formula.")


def _pareto(decode: pd.DataFrame, several: bool) -> Answer | None:
    if decode.empty:
        return None
    scored = decode[np.isfinite(decode["val_loss"])]
    if scored.empty:
        return Answer("Pareto front", [Line("", "None", "No checkpoint has a validation loss.")])
    rows = ranking.at_shared(scored)
    rows = rows.assign(size=ranking.cache_kb_per_token(rows))
    fronts = [
        (f"Loss against decode at a context of {own['context'].iloc[0]:,.0f}{place}", own, "median_ms", "ms")
        for place, own in _places(_named(rows), several)
    ]
    fronts += [("Loss against cache", _named(rows.assign(engine="")).drop_duplicates("name"), "size", "kB")]
    lines = [
        Line(
            "" if number else question,
            row["name"],
            f"loss {figure(row['val_loss'])}, {figure(row[cost], 3)} {unit} a token",
        )
        for question, own, cost, unit in fronts
        for number, row in enumerate(ranking.pareto_front(own, cost).to_dict("records"))
    ]
    absent = decode["checkpoint"].nunique() - rows["checkpoint"].nunique()
    remark = "No other checkpoint is better in both, going by medians. Losses compare only on the same data."
    return Answer(
        "Pareto front", lines, remark + f" Without a loss or that context: {absent}." * bool(absent)
    )


def _head_to_head(table: pd.DataFrame) -> Answer | None:
    if "ratio" not in table or table["ratio"].isna().all():
        return None
    rows = table[table["verdict"].isin(_VERDICT_ORDER) & table["ratio"].notna()]
    varied = [
        name for name in ("case", "engine", "dtype", "device") if name in rows and rows[name].nunique() > 1
    ]
    lines = []
    for row in sorted(rows.to_dict("records"), key=lambda row: _VERDICT_ORDER.index(row["verdict"])):
        where = ", ".join(filter(None, [*(str(row[name]) for name in varied), parameters(row)]))
        interval = f" ({row['ci_low']:.3f} to {row['ci_high']:.3f})" if pd.notna(row["ci_low"]) else ""
        detail = f"{row['verdict']}: {row['ratio']:.3f} times the time of {row['baseline']}{interval}."
        lines.append(Line(where, row["checkpoint"], detail))
    return _capped(
        "Head to head", lines, "Timed in turns, so these verdicts outrank the comparison of stored rounds."
    )


def _serving(table: pd.DataFrame, several: bool) -> Answer | None:
    table = ranking.completed(table)
    lines = []
    for place, own in _places(_named(table[table["hardware"] != ""]), several):
        for (budget_mb, limit_ms), rows in own.groupby(["memory_budget_mb", "latency_limit_ms"], sort=False):
            question = f"Within {figure(budget_mb)} MB and {figure(limit_ms)} ms a token{place}"
            if rows["tokens_per_s"].isna().all():
                lines.append(Line(question, "None", "No measured batch is within both limits."))
                continue
            best = rows.loc[rows["tokens_per_s"].idxmax()]
            detail = f"{figure(best['tokens_per_s'], 3)} tokens/s in batches of {best['batch_size']:,.0f}."
            lines.append(Line(question, best["name"], f"{detail} Limit: {best['limited_by']}."))
    return _capped("Serving", lines, "From measured batches only. Memory is the weights and the KV cache.")


def _sparse(rows: pd.DataFrame) -> Answer | None:
    """Back ends, over the points that both of a pair ran."""
    if rows.empty or rows["backend"].nunique() < 2:
        return None
    keys = [
        name
        for name in ("case", "mode", "layout", "n", "channels", "shuffle", "batches", "dtype")
        if name in rows
    ]
    lines = []
    for place, own in _places(rows, rows["device"].nunique() > 1):
        times = own.groupby([*keys, "backend"], dropna=False)["median_ms"].median().unstack("backend")
        first = own["backend"].iloc[0]
        for name in times.columns.drop(first):
            if len(logs := np.log(times[first] / times[name]).dropna()):
                low, high = (figure(np.exp(end), 2) for end in (logs.min(), logs.max()))
                detail = f"{np.exp(logs.mean()):.2f} times as fast, from {low} to {high} over {len(logs):,} points."
                lines.append(Line(f"Against {first}{place}", name, detail))
    return _capped("Sparse back ends", lines, "The geometric mean over the points that both ran.")


def _nearest_limit(tables: Mapping[str, pd.DataFrame]) -> Answer | None:
    lines = []
    for name, table in tables.items():
        if "binding_limit" not in table:
            continue
        rows = table[table["binding_limit"].fillna("") != ""]
        if len(rows):
            shares = rows[["pct_of_peak_compute", "pct_of_peak_bandwidth"]].max(axis=1)
            span = " to ".join(dict.fromkeys(f"{figure(end, 2)}%" for end in (shares.min(), shares.max())))
            detail = f"{span}. Usual limit: {rows['binding_limit'].mode()[0]}."
            if faults := int((shares > OVER_PEAK_PCT).sum()):
                detail += f" Measuring faults, over the peak: {faults:,}."
            lines.append(Line("", name, detail))
    return _capped("Distance to the limit", lines, "Each row's share of the calibrated peak that binds it.")
