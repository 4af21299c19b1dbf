"""In a worker: what earlier workers of the same subject and run have left, such as compiled programs."""

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import replacing


@dataclass
class Scratch:
    folder: Path | None = None
    cold: bool = True  # whether to compile everything anew, because the time that it takes is reported
    _own: dict[str, IO[bytes]] = field(default_factory=dict)  # what could not be left for others

    def read(self, name: str) -> Any:
        """None if nothing is kept under that name."""
        if name in self._own:
            self._own[name].seek(0)
            return pickle.load(self._own[name])
        if self.folder is not None:
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                return pickle.loads((self.folder / name).read_bytes())
        return None

    def keep(self, name: str, value: Any) -> None:
        """On disk, where it is no part of a point's memory."""
        if self.folder is not None:
            with contextlib.suppress(BenchmarkError):  # a full disk costs only time
                with replacing(self.folder / name) as temporary, temporary.open("wb") as file:
                    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
                return
        self._own[name] = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the worker)
        pickle.dump(value, self._own[name], pickle.HIGHEST_PROTOCOL)

    @contextlib.contextmanager
    def jax_cache(self) -> Iterator[None]:
        """JAX's own cache of programs, for a set-up. It is off in timed calls, which may be timing a compile."""
        jax = sys.modules.get("jax")
        if jax is None or self.folder is None or self.cold:
            yield
            return
        from jax.experimental.compilation_cache.compilation_cache import reset_cache

        settings = {
            "jax_enable_compilation_cache": True,
            "jax_compilation_cache_dir": str(self.folder / "jax"),
            "jax_persistent_cache_min_compile_time_secs": 0.0,
        }

        def apply(values: dict[str, Any]) -> None:
            for name, value in values.items():
                jax.config.update(name, value)
            reset_cache()

        before = {name: getattr(jax.config, name) for name in settings}
        apply(settings)
        try:
            yield
        finally:
            apply(before)


SCRATCH = Scratch()
