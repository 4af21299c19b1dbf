"""What a process prints, kept within bounds.

It prints to a file of its own, which is emptied as it fills. With a pipe, a case that prints would be timed
waiting for the reader.
"""

import contextlib
import fcntl
import os
import tempfile
import threading
from dataclasses import dataclass
from typing import IO
from weakref import WeakKeyDictionary

HEAD_BYTES = 1 << 20  # a log keeps this much of the beginning,
END_BYTES = 1 << 18  # and this much of the end
TAIL_BYTES = 1 << 15  # for a note: the last words, and the trace of a crash after them
MAX_SPOOL_BYTES = 1 << 22
POLL_S, FLOOD_POLL_S = 0.05, 0.005
POLLS_PER_COPY = 20


@dataclass
class _Cap:
    """For all the processes that share one log."""

    room: int = HEAD_BYTES
    end: bytes = b""
    beyond: int = 0  # bytes for which there was no room
    written: range = range(0)  # where in the log `end` was last put
    is_written: bool = True

    def add(self, log: IO[bytes], spool: int, start: int, stop: int) -> None:
        head = os.pread(spool, min(self.room, stop - start), start)
        self.room, start = self.room - len(head), start + len(head)
        log.write(head)
        log.flush()
        if start < stop:
            kept = min(END_BYTES, stop - start)
            self.end = (self.end + os.pread(spool, kept, stop - kept))[-END_BYTES:]
            self.beyond, self.is_written = self.beyond + stop - start, False

    def write_end(self, log: IO[bytes]) -> None:
        """In place of the one before, unless something else has been written since."""
        if self.is_written:
            return
        if self.written and os.fstat(log.fileno()).st_size == self.written.stop:
            log.truncate(self.written.start)
        start, cut = log.seek(0, os.SEEK_END), self.beyond - len(self.end)
        log.write(f"\n[steadybench cut about {cut:,} bytes of output here]\n".encode() * bool(cut) + self.end)
        log.flush()
        self.written, self.is_written = range(start, log.tell()), True


_caps: WeakKeyDictionary[IO[bytes], _Cap] = WeakKeyDictionary()
_lock = threading.Lock()


class Output:
    """Give `fileno()` to a process. What it prints goes on to `log`, a binary file open for appending."""

    def __init__(self, log: IO[bytes] | None = None) -> None:
        self._log, self._copied, self._tail = log, 0, b""
        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        fcntl.fcntl(self._spool, fcntl.F_SETFL, os.O_APPEND)  # so that writers follow an emptying
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def fileno(self) -> int:
        return self._spool.fileno()

    def tail(self) -> str:
        self._copy()
        return self._tail.decode(errors="replace")

    def close(self) -> None:
        self._closing.set()
        self._watcher.join()
        self._copy(with_end=True)
        self._spool.close()

    def _size(self) -> int:
        return os.fstat(self.fileno()).st_size

    def _watch(self) -> None:
        calm = POLLS_PER_COPY  # polls since it was last full
        while not self._closing.wait(FLOOD_POLL_S if calm < POLLS_PER_COPY else POLL_S):
            calm = 0 if self._size() > MAX_SPOOL_BYTES else calm + 1
            if calm % POLLS_PER_COPY == 0:
                self._copy(with_end=calm > 0)

    def _copy(self, with_end: bool = False) -> None:
        with _lock:
            cap = None if self._log is None else _caps.setdefault(self._log, _Cap())
            self._copy_new(cap)
            if self._copied > MAX_SPOOL_BYTES:
                self._copy_new(cap)  # what came meanwhile, so that the emptying loses next to nothing
                self._spool.truncate(0)
                self._copied = 0
            if cap and self._log and with_end:
                with contextlib.suppress(OSError, ValueError):
                    cap.write_end(self._log)

    def _copy_new(self, cap: _Cap | None) -> None:
        stop = self._size()
        start = self._copied if self._copied <= stop else 0  # opening /dev/stdout empties it
        kept, self._copied = min(TAIL_BYTES, stop - start), stop
        self._tail = (self._tail + os.pread(self.fileno(), kept, stop - kept))[-TAIL_BYTES:]
        if cap and self._log:
            with contextlib.suppress(OSError, ValueError):  # a full disk costs the log, not the point
                cap.add(self._log, self.fileno(), start, stop)
