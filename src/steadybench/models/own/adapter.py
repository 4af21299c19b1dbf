"""In a worker: runs the user's file, and holds what it returns to the interface."""

from __future__ import annotations

import inspect
import numbers
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase, Unsupported, WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.memory import is_out_of_memory
from steadybench.measure.shared_state import hold_threads
from steadybench.measure.user_file import describe_error, import_file
from steadybench.models.own import arrays
from steadybench.plugin.kinds import Source
from steadybench.records.sound import text

MIN_CONTEXT = 4  # which the checks need
_ARGUMENTS = {
    "load": ("path", "dtype", "device"),
    "prefill": ("tokens", "capacity"),
    "step": ("tokens", "position", "cache"),
}


class Adapter:
    """The object that the file's `load` returns. Its calls here are untimed, and give float32 logits on the host."""

    def __init__(self, source: Source, dtype: str, device: Device) -> None:
        self.file, self.dtype, self.device = source.config_path, dtype, device
        self.name, path = self.file.name, Path(source.config["path"])
        module = self._guarded("importing it", import_file, self.file, "steadybench_user_model")
        load = self._function(module, "load", "it")
        doing = f"load(<{path.name}>, {dtype!r}, {device.kind!r})"
        self.model = self._guarded(doing, load, path, dtype, device.kind)
        owner = f"the {type(self.model).__name__} that load returns"
        if self.model is None:
            raise BenchmarkError(
                f"{self._place(load)}: load returns None. End it with `return`, and the model."
            )
        self.vocab_size = self._count("vocab_size", 2, owner)
        is_endless = getattr(self.model, "max_context", 0) in (None, float("inf"))
        self.max_context = None if is_endless else self._count("max_context", MIN_CONTEXT, owner)
        self.raw_prefill, self.raw_step = (
            self._function(self.model, name, owner) for name in ("prefill", "step")
        )
        self.logits: arrays.Block | None = None  # the latest, as the model gave them
        self.seconds = 0.0  # that the latest call took

    def stated(self, name: str) -> int | None:
        """A size that the object may give."""
        return None if getattr(self.model, name, None) is None else self._count(name, 1, "the model")

    def prefill(self, tokens: np.ndarray, capacity: int) -> tuple[np.ndarray, Any]:
        doing = f"prefill(tokens of shape {list(tokens.shape)}, capacity={capacity})"
        return self._call(doing, self.raw_prefill, tokens, capacity)

    def step(self, tokens: np.ndarray, position: int, cache: Any) -> tuple[np.ndarray, Any]:
        doing = f"step(tokens of shape {list(tokens.shape)}, position={position}, cache)"
        return self._call(doing, self.raw_step, tokens, position, cache)

    def wrong(self, function: str, fault: str) -> WrongOutput:
        return WrongOutput(f"{self._place(getattr(self.model, function))}: {fault}")

    def waiter(self, cache: Any) -> Callable[[Any], Any] | None:
        """What waits for such a cache, if JAX may still be computing it when the logits are ready."""

        def of_jax(value: Any) -> list[Any]:
            return [each for each in arrays.reachable(value, self.model) if arrays.library_of(each) == "jax"]

        if not (found := of_jax(cache)):
            return None
        jax = sys.modules["jax"]
        if set(map(id, found)) <= set(map(id, jax.tree.leaves(cache))):
            return jax.block_until_ready
        return lambda value: [each.block_until_ready() for each in of_jax(value) if not each.is_deleted()]

    def settle(self) -> list[str]:
        """No gradients, and the device's threads. Names the libraries that had another number."""
        if torch := sys.modules.get("torch"):
            torch.set_grad_enabled(False)
        return hold_threads(self.device.thread_count)

    def _call(
        self, doing: str, function: Callable[..., Any], tokens: np.ndarray, *rest: Any
    ) -> tuple[np.ndarray, Any]:
        had_torch = "torch" in sys.modules
        self.settle()
        start = perf_counter()
        output = self._guarded(doing, function, np.array(tokens, np.int64, order="C"), *rest)
        where = f"{self._place(function)}: {doing}"
        if not (isinstance(output, tuple | list) and len(output) == 2):
            raise BenchmarkError(
                f"{where} returns a {type(output).__name__}. Return the pair `logits, cache`."
            )
        logits, cache = output
        if not arrays.library_of(logits):
            raise BenchmarkError(
                f"{where} returns a {type(logits).__name__} as its logits. Return `logits, cache`, in that "
                "order, with the logits as an array of torch, JAX or NumPy."
            )
        if list(logits.shape) != (shape := [len(tokens), self.vocab_size]):
            raise WrongOutput(
                f"{where} returns logits of shape {list(logits.shape)}, not [batch, vocab_size] = {shape}. "
                "Return those of the last token alone, and set `vocab_size` to their width"
            )
        if had_torch and getattr(logits, "grad_fn", None) is not None:
            raise BenchmarkError(
                f"{where} builds an autograd graph, which would be timed. Leave gradients off."
            )
        values = self._guarded(doing, arrays.as_float32, logits)
        self.seconds, self.logits = perf_counter() - start, next(iter(arrays.blocks([logits])), None)
        if not np.isfinite(values).all():
            raise WrongOutput(
                f"{where} returns logits that are not finite. Check the weights, whether {self.dtype} "
                "overflows, and that no unwritten part of the cache is read"
            )
        self.settle()
        return values, cache

    def _guarded(self, doing: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (SkipCase, WrongOutput):
            raise
        except (NotImplementedError, Unsupported) as error:
            raise SkipCase(f"{describe_error(error, self.file).rstrip(': ')}, in {doing}") from error
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            said = " ".join(describe_error(error, self.file).split())[:600].rstrip(".: ")
            raise BenchmarkError(f"{said}. That was in {doing}. {self._advice(error)}") from error

    def _advice(self, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError):
            return (
                f"Install it beside steadybench, put it beside {self.name}, or add its folder to PYTHONPATH."
            )
        if isinstance(error, SystemExit):
            return "Put the code that runs as a script under `if __name__ == '__main__':`."
        if isinstance(error, TypeError | AttributeError) and "PosixPath" in text(error):
            return "`path` is a pathlib.Path. Where you need text, write `str(path)`."
        if isinstance(error, SyntaxError | NameError):
            return "Correct that line."
        return "Correct that line, or raise steadybench.SkipCase for what the model cannot do."

    def _place(self, function: Any) -> str:
        code = getattr(inspect.unwrap(function), "__code__", None)
        is_known = code is not None and arrays.is_users_file(code.co_filename)
        return (
            f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code and is_known else self.name
        )

    def _attribute(self, owner: Any, name: str) -> Any:
        return self._guarded(f"reading `{name}`", getattr, owner, name, None)

    def _function(self, owner: Any, name: str, described: str) -> Callable[..., Any]:
        wanted = f"{name}({', '.join(_ARGUMENTS[name])})"
        if not callable(function := self._attribute(owner, name)):
            raise BenchmarkError(f"{self.name}: {described} has no `{name}`. Define `{wanted}`.")
        try:
            inspect.signature(function, follow_wrapped=False).bind(*_ARGUMENTS[name])
        except TypeError as error:
            raise BenchmarkError(
                f"{self._place(function)}: {name} cannot be called as `{wanted}` ({error}). Give it those "
                f"arguments{', and have load return an instance' * isinstance(owner, type)}."
            ) from error
        except ValueError:  # native code, whose arguments are not known
            pass
        return function

    def _count(self, name: str, least: int, described: str) -> int:
        value = self._attribute(self.model, name)
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
            has = f"no `{name}`" if value is None else f"{name} = {text(repr(value), 60)}"
            raise BenchmarkError(
                f"{self.name}: {described} has {has}. Set it to an integer of {least} or more."
            )
        return int(value)
