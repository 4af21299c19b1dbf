"""Shows a run's progress on standard error: a bar in a terminal, else a plain line now and then."""

import os
import select
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from steadybench.files.terminal import PROGRESS_VARIABLE, printable, shortened, width
from steadybench.pipeline.forecast import Forecast, Task

REDRAW_S = 1.0  # seldom, as a timed job is running
LINE_EVERY_S, LINE_EVERY_SHARE = 30.0, 0.1
_STDERR = 2


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class Progress:
    """Snakemake's threads tell it of jobs, and another one reads it."""

    def __init__(self, tasks: Mapping[Hashable, Task], clock: Callable[[], float] = time.monotonic) -> None:
        self._forecast, self._clock, self._began = Forecast(tasks, clock), clock, clock()
        self._lock = threading.Lock()
        self._said: tuple[float, float] | None = None  # the time and share of the last plain line

    def started(self, name: Hashable) -> None:
        with self._lock:
            self._forecast.start(name)

    def ended(self, name: Hashable, success: bool) -> None:
        with self._lock:
            (self._forecast.finish if success else self._forecast.fail)(name)

    def status(self) -> tuple[float, str, str]:
        """The share that is done, the figures, and what is running."""
        with self._lock:
            forecast = self._forecast
            (share, left_s), running, done = forecast.outlook(), forecast.running, forecast.done
        left = "" if left_s is None else f", about {_duration(max(left_s, 1))} left"
        now = printable(running[0].title) if running else ""
        more = f" and {len(running) - 1} more" if len(running) > 1 else ""
        return (
            share,
            f"{done}/{forecast.total} jobs in {_duration(self._clock() - self._began)}{left}",
            now + more,
        )

    def due_line(self) -> str | None:
        share, figures, now = self.status()
        at = self._clock()
        if not now or (
            self._said and at - self._said[0] < LINE_EVERY_S and share - self._said[1] < LINE_EVERY_SHARE
        ):
            return None
        self._said = at, share
        return f"{int(share * 100):3}% {figures} | {now}"


@contextmanager
def _in_background(work: Callable[[threading.Event], None], wake: Callable[[], object]) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        wake()
        thread.join()


@contextmanager
def _lines(progress: Progress) -> Iterator[None]:
    def work(stop: threading.Event) -> None:
        while not stop.wait(REDRAW_S):
            if line := progress.due_line():
                with suppress(OSError):
                    sys.stderr.write(f"{line}\n")
                    sys.stderr.flush()

    with _in_background(work, lambda: None):
        yield


class _Bar:
    _BAR_COLUMNS = 12

    def __init__(self, progress: Progress, terminal: IO[str]) -> None:
        from tqdm import tqdm

        self._progress, self._terminal = progress, terminal
        self._meter, self._print = tqdm.format_meter, tqdm.status_printer(terminal)
        self._unicode = "utf" in (sys.stderr.encoding or "").lower()

    def draw(self) -> None:
        share, figures, now = self._progress.status()
        columns = (os.get_terminal_size(self._terminal.fileno()).columns or 80) - 1
        layout = f"{int(share * 100):3}%|{{bar:{self._BAR_COLUMNS}}}| {figures}"
        meter = self._meter(share, 1, 0, bar_format=layout, ascii=not self._unicode)
        room = columns - width(meter) - 2
        self._print(f"{meter}  {shortened(now, room)}" if room > 2 else meter[:columns])

    def write_above(self, text: bytes) -> None:
        self._print("")
        self._terminal.write(f"\r{text.decode(sys.stderr.encoding, errors='backslashreplace')}")
        self._terminal.flush()


@contextmanager
def _bar(progress: Progress) -> Iterator[None]:
    """All that Snakemake and its jobs write to standard error goes through a pipe, and appears above the bar."""
    with ExitStack() as stack:
        terminal = open(os.dup(_STDERR), "w", encoding=sys.stderr.encoding, errors="backslashreplace")  # noqa: SIM115
        stack.callback(_close, terminal)
        bar, (heard, said), (woken, wake) = _Bar(progress, terminal), os.pipe(), os.pipe()
        for descriptor in (heard, said, woken, wake):
            stack.callback(os.close, descriptor)

        def work(stop: threading.Event) -> None:
            text, drawn_at = b"", 0.0
            while True:
                stopping = stop.is_set()
                wait_s = max(drawn_at + REDRAW_S - time.monotonic(), 0)
                more = (
                    os.read(heard, 1 << 16)
                    if heard in select.select([heard, woken], [], [], wait_s)[0]
                    else b""
                )
                lines, end, text = (text + more).rpartition(b"\n")
                with suppress(OSError):  # a terminal that is gone must not leave the jobs with a full pipe
                    if end:
                        bar.write_above(lines + end)
                if stopping and not more:
                    break
                if time.monotonic() >= drawn_at + REDRAW_S:
                    drawn_at = time.monotonic()
                    with suppress(OSError):
                        bar.draw()
            with suppress(OSError):
                bar.write_above(text and text + b"\n")

        stack.enter_context(_in_background(work, lambda: os.write(wake, b".")))
        sys.stderr.flush()
        stack.callback(os.dup2, terminal.fileno(), _STDERR)
        os.dup2(said, _STDERR)
        yield


def _close(terminal: IO[str]) -> None:
    with suppress(OSError):
        terminal.close()


@contextmanager
def shown(progress: Progress) -> Iterator[None]:
    os.environ[PROGRESS_VARIABLE] = "1"
    try:
        with (_bar if os.isatty(_STDERR) and os.environ.get("TERM") != "dumb" else _lines)(progress):
            yield
    finally:
        del os.environ[PROGRESS_VARIABLE]
