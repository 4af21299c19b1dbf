"""The lines on capacity.csv with which a run ends. It imports no pandas."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from steadybench.files.terminal import printable, shortened
from steadybench.models import layout
from steadybench.models.capacity import wording
from steadybench.models.layout import Column
from steadybench.models.names import Names
from steadybench.models.standings import Cells, number, place_name, subject_of

MAX_QUESTIONS, MAX_ROWS, MAX_UNSERVED = 4, 8, 4


def _table(rows: Sequence[Cells], names: Sequence[str]) -> Iterator[str]:
    def column(heading: tuple[str, str], name: str, show: Callable[[float], str], spare: int = 0) -> Column:
        values = (number(row, name) for row in rows)
        return Column(heading, [show(value) if value else layout.ABSENT for value in values], spare=spare)

    named = layout.text_column("", names)
    columns = [
        named,
        column(("", "users"), "users", wording.two_digits),
        column(("requests", "a minute"), "requests_per_s", lambda per_s: wording.two_digits(60 * per_s)),
        column(("first", "token"), "ttft_ms", wording.duration, 1),
        column(("each", "token"), "token_ms", wording.duration, 3),
        column(("whole", "request"), "request_ms", wording.duration, 2),
        layout.text_column("limited by", [row["limited_by"] for row in rows]),
    ]
    columns = layout.without_spare(
        columns,
        lambda kept: layout.span(kept) - named.width + min(named.width, layout.MAX_NAME) <= layout.COLUMNS,
    )
    room = layout.COLUMNS - layout.span(columns) + named.width
    named.cells = [shortened(name, room) for name in named.cells]
    return layout.printed(columns)


def _answer(rows: Sequence[Cells], place: str, names: Names) -> Iterator[str]:
    def name(row: Cells) -> str:
        return printable(names.brief(subject_of(row))) + " †" * (row["weights"] == "random")

    question = f"{wording.request_of(rows[0])}, within {wording.limits_of(rows[0])}{place}"
    served = sorted((row for row in rows if row["status"] == "ok"), key=lambda r: -float(r["requests_per_s"]))
    if served:
        users, per_s = (float(served[0][column]) for column in ("users", "requests_per_s"))
        who = f", with {name(served[0])}" * (len(rows) > 1)
        said = f"an estimated {wording.two_digits(users)} users, or {wording.two_digits(60 * per_s)} requests a minute"
        doubts = wording.doubts([(name(row), row) for row in served])
        yield from layout.wrapped(f"{question}: {said}{who}.{doubts}")
        yield from _table(served[:MAX_ROWS], list(map(name, served[:MAX_ROWS])))
    else:
        is_known = all(row["limited_by"] for row in rows)  # a failure says nothing of what a model can serve
        yield from layout.wrapped(f"{question}: {'none can serve it' if is_known else 'no estimate'}.")
    unserved = defaultdict(list)
    for row in rows:
        if row["status"] != "ok":
            cause = row["note"] if row["status"] == "skipped" else f"{row['status']} ({row['note']})"
            words = "Ruled out," if row["limited_by"] else "No estimate for"
            unserved[words, cause.removesuffix(".")].append(name(row))
    for (words, cause), own in list(unserved.items())[:MAX_UNSERVED]:
        yield from layout.wrapped(f"{words} {layout.joined(own, 4)}: {cause}.")
    if hidden := len(served[MAX_ROWS:]) + sum(map(len, list(unserved.values())[MAX_UNSERVED:])):
        yield f"Not shown: {hidden:,} more."


def closing_lines(rows: Sequence[Cells]) -> Iterator[str]:
    if not rows:
        return
    # A row that never reached a machine has no hardware, and counts for all.
    places = dict.fromkeys((row["device"], row["hardware"]) for row in rows if row["hardware"])
    places |= {(row["device"], ""): None for row in rows if row["device"] not in dict(iter(places))}
    questions = defaultdict(list)
    for row in rows:
        for device, hardware in places:
            if row["device"] == device and row["hardware"] in (hardware, ""):
                questions[device, hardware, *(row[name] for name in wording.QUESTION)].append(row)
    names = Names(rows)
    for (device, hardware, *_), own in list(questions.items())[:MAX_QUESTIONS]:
        place = f", on {place_name({'device': device, 'hardware': hardware})}" * (len(places) > 1)
        yield from [*_answer(own, place, names), ""]
    served = [row for row in rows if row["status"] == "ok"]
    remarks = [wording.METHOD, wording.USERS, "Times are medians; 95% of requests are within the limits."]
    remarks *= bool(served)
    if flags := sorted({flag for row in served for flag in row["flags"].split()}):
        remarks.append(f"Some of the measured times are flagged {', '.join(flags)}.")
    remarks += ["† Random weights."] * any(row["weights"] == "random" for row in rows)
    more = len(questions) - MAX_QUESTIONS
    remarks.append(f"capacity.csv has {more:,} more of these answers." if more > 0 else "See capacity.csv.")
    yield from layout.wrapped(" ".join(remarks))
