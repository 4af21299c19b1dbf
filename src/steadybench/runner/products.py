"""Makes a subject's products, such as converted weights: each once, in a worker, and whole or not at all."""

import contextlib
import fcntl
import glob
import json
import math
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import unwritable, write_atomically
from steadybench.files.hashing import FileMemo
from steadybench.measure import products
from steadybench.measure.devices import Device
from steadybench.measure.lock import machine_lock
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Product, Subject
from steadybench.runner.crew import Bench
from steadybench.runner.job import Job
from steadybench.runner.loop import Runner


def lacking(product: Product) -> list[Product]:
    """What must be made for it, in order. What a whole one was made from is not needed again."""
    if products.is_whole(Path(product.folder)):
        return []
    return [*(lacking(product.base) if product.base else ()), product]


@contextlib.contextmanager
def _alone_with(folder: Path) -> Iterator[None]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("a") as lock:
            with contextlib.suppress(OSError):  # a cluster's file system may have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise unwritable(folder, error) from error


def _remove(folders: Sequence[Path]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _fill(out: Path, product: Product, subject: Subject, bench: Bench) -> None:
    runner = Runner(bench)
    runner.require_unchanged_files([subject])
    # No time limit: converting a large model takes as long as it takes.
    with Worker(replace(subject, python=None), Device(), math.inf, bench.log) as worker:
        worker.call(
            f"{products.__name__}:fill", maker=product.maker, out=str(out), arguments=product.arguments
        )
    runner.require_unchanged_files([subject])


def make(product: Product, subject: Subject, bench: Bench) -> None:
    """From the files of `subject`. A failure is noted for the workers that want the product, and not raised."""
    folder = Path(product.folder)
    with _alone_with(folder):
        if products.is_whole(folder):
            return
        products.failure_note(folder).unlink(missing_ok=True)
        _remove([folder, *folder.parent.glob(f"{glob.escape(folder.name)}.*.part")])
        # A new name, since a converter of a run that was killed may still be writing.
        out = folder.with_name(f"{folder.name}.{uuid.uuid4().hex[:8]}.part")
        out.mkdir()
        try:
            _fill(out, product, subject, bench)
            stamp = {"name": product.name, "files": products.contents(out)}
            write_atomically(out / products.STAMP, json.dumps(stamp))
            out.rename(folder)
        except (WorkerFailure, BenchmarkError) as error:
            failure = error if isinstance(error, WorkerFailure) else WorkerFailure("error", str(error))
            write_atomically(products.failure_note(folder), json.dumps(vars(failure)))
        finally:
            _remove([out])


def make_all(subject: Subject, bench: Bench) -> None:
    for product in subject.products:
        for each in lacking(product):
            make(each, subject, bench)


def convert(job: Job, log: IO[bytes]) -> None:
    """A job of the workflow."""
    bench = Bench(job.device, log=log, hashes=FileMemo(known=job.hashes))
    with machine_lock(timed=False):
        make(job.subject.products[0], job.subject, bench)
