"""The engine `transformers` on quantised weights: those that torchao makes at load, and those of a folder."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import release_freed_memory, require_memory
from steadybench.models import costs
from steadybench.models.architecture import DTYPE_BYTES
from steadybench.models.engines import hf_stored, hf_tensors, hf_torchao, load_check
from steadybench.models.engines.hf_transformers import TransformersEngine, as_numpy
from steadybench.models.engines.installed import setup_command
from steadybench.models.engines.runtime import Facts, Prepared, Rounding, Unreadable
from steadybench.models.readers.hf_weights import Weights
from steadybench.plugin.kinds import Source

_MOSTLY = 0.5  # with less of the parameters quantised, a row says so


class _QuantisedEngine(TransformersEngine):
    """`dtype` is that of its activations and its cache."""

    method: str

    def _quantised(self) -> Any:
        raise NotImplementedError

    def _weight_type(self) -> str | None:
        return hf_tensors.wrapped_type(self.model)

    def new_model(self) -> Any:
        """One step shows whether the device has the kernels. Some libraries unpack their weights only then."""
        import torch

        try:
            model = self._quantised()
            with torch.no_grad():
                model(input_ids=self.tensor(np.zeros((1, 1))))
        except (BenchmarkError, SkipCase, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise hf_stored.refusal(f"this model with {self.method}", self.device, error) from error
        self.dtype = str(model.dtype).removeprefix("torch.")
        release_freed_memory()
        return model

    @functools.cached_property
    def _share(self) -> float:
        return hf_tensors.quantised_share(self.model, self._outline)

    @functools.cached_property
    def _activations(self) -> str | None:
        return hf_tensors.activations(self.model)

    def _compute_type(self) -> str:
        return self._activations if self._share and self._activations else self.dtype

    @functools.cached_property
    def facts(self) -> Facts:
        size, compute_type = hf_tensors.weight_bytes(self.model, self._outline), self._compute_type()
        kinds = (compute_type, self.dtype)
        floats = next((kind for kind in ("bfloat16", "float16") if kind in kinds), "float32")
        return Facts(
            " ".join(filter(None, [self.method, self._weight_type()])) if self._share else self.dtype,
            self.text_config.vocab_size,
            self.max_context,
            self._outline.num_parameters(),
            size,
            hf_tensors.lookup_bytes(self.model),
            self.dtype,
            DTYPE_BYTES[self.dtype],
            compute_type,
            Rounding(floats, 0 if self._activations else None, self.dtype),
        )

    @property
    def tolerance(self) -> float:
        return load_check.step_tolerance(self.facts.rounding, self.has_experts())

    @property
    def _widths(self) -> costs.Widths:
        facts = self.facts
        assert self.architecture is not None
        return costs.real_widths(
            self.architecture, facts.weight_bytes - facts.lookup_bytes, facts.cache_value_bytes
        )

    def _weight_bytes(self) -> int:
        return self.facts.weight_bytes

    def stored_as(self) -> dict[str, Any]:
        facts = self.facts
        return costs.stored_as(
            facts.format, facts.weight_bytes, facts.parameters, facts.cache_type, facts.compute_type
        )

    def details(self, batch_size: int, context: int, allocated: int, *remarks: str) -> dict[str, Any]:
        if not self._share:
            rounded = f", and rounds the activations to {self._activations}" if self._activations else ""
            remarks += (f"transformers runs this {self.method} model dequantised to {self.dtype}{rounded}",)
        elif self._share < _MOSTLY:
            remarks += (f"only {self._share:.0%} of the parameters are quantised",)
        return super().details(batch_size, context, allocated, *remarks)

    def validate(self) -> dict[str, Any]:
        try:
            assert self.model is not None
        except SkipCase:  # it may yet fit a GPU, or have kernels there. If not, each row says why
            remark = "it cannot be checked on the host; each point checks its own output"
            return self._description(None, remark) | {"check": load_check.OWN_PASS}
        config = self._weights.config if self._weights else self.source.config
        check, remarks = load_check.run(_AsRuntime(self), self.source, config, self.has_experts())
        return self._description(self._cache_sizes[0], *remarks) | {"check": check}

    def _readable(self) -> Any:
        return self.model

    def weights(self, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
        from transformers.pytorch_utils import Conv1D

        if self._activations not in (None, hf_tensors.DYNAMIC_INT8):
            raise Unreadable(f"it rounds its activations to {self._activations}, which is not imitated")
        model = self._readable()
        for name in names:
            path, _, own = name.rpartition(".")
            try:
                layer = model.get_submodule(path)
            except AttributeError as error:
                raise Unreadable(f"{path} has been replaced") from error
            values = hf_tensors.dequantised(layer, own, may_probe=not self.source.ready_made)
            is_turned = isinstance(self._outline.get_submodule(path), Conv1D) and not isinstance(
                layer, Conv1D
            )
            yield name, as_numpy(values.t().contiguous() if is_turned else values)


class TorchaoEngine(_QuantisedEngine):
    """int8 or int4 weights, with bfloat16 activations."""

    method = "torchao"

    def __init__(self, source: Source, dtype: str, device: Device, attention: str = "auto") -> None:
        if find_spec("torchao") is None:
            command = setup_command("torch-compile")
            raise SkipCase(f"{dtype} needs torchao, which is not installed: run `{command}`", transient=True)
        super().__init__(source, "bfloat16", device, attention)
        self._wanted = dtype

    def _on_host(self) -> Any:
        if self._weights is not None:
            return super()._on_host()
        model = TransformersEngine(self.source, "float32", Device(), self.attention).model
        for weight in model.parameters():  # drawn in bfloat16, they would not be those that the check has
            weight.data = weight.data.bfloat16()
        return model

    def _quantised(self) -> Any:
        model = hf_torchao.quantise(self._on_host(), self._wanted, self.device)
        if not hf_tensors.wrapped_type(model):
            raise SkipCase(f"this model has no linear layer of a shape that torchao's {self._wanted} takes")
        return model


class StoredEngine(_QuantisedEngine):
    """A quantised folder, as the library loads it."""

    def __init__(self, source: Source, dtype: str, device: Device, attention: str = "auto") -> None:
        self._settings = hf_stored.quantisation(source)
        self.method = self._settings["quant_method"]
        declared = str(source.config.get("dtype") or source.config.get("torch_dtype"))
        super().__init__(source, declared if declared in DTYPE_BYTES else "bfloat16", device, attention)

    def _open_weights(self) -> Weights:
        return hf_stored.open_stored(self.source)

    def _quantised(self) -> Any:
        assert self._weights is not None
        size = sum(path.stat().st_size for path in self.source.weight_files)
        if self.method == "compressed-tensors" or (self.device.kind == "cpu" and "fp" in self.method):
            size = self._outline.num_parameters() * DTYPE_BYTES[self.dtype]  # it gets dequantised
        require_memory(size, self.device, "the model")
        model, self._notes = hf_stored.load(self._outline, self._weights, self._settings, self.device)
        return model

    def _weight_type(self) -> str | None:
        settings = self._settings
        if self.method == "bitsandbytes":
            return settings.get("bnb_4bit_quant_type", "fp4") if settings.get("load_in_4bit") else "int8"
        return f"int{settings['bits']}" if "bits" in settings else super()._weight_type()

    def _compute_type(self) -> str:
        layer = next((each for each in self.model.modules() if type(each).__name__ == "Linear4bit"), None)
        if layer is None:
            return super()._compute_type()
        is_repacked = getattr(layer.weight.quant_state, "packing_format_for_cpu", False)
        return "bfloat16" if is_repacked else str(layer.compute_dtype).removeprefix("torch.")

    def _readable(self) -> Any:
        """On a CPU, bitsandbytes repacks its weights at the first step, and cannot dequantise them after it."""
        return self._quantised() if self.method == "bitsandbytes" else self.model


class _AsRuntime:
    """What the load check asks of an engine."""

    def __init__(self, engine: _QuantisedEngine) -> None:
        self._engine, self.facts, self.scores, self.weights = (
            engine,
            engine.facts,
            engine.scores,
            engine.weights,
        )

    def prefill(self, tokens: np.ndarray) -> Prepared:
        return Prepared(lambda: self._after(tokens[None], None), None)

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        def run() -> np.ndarray:
            earlier = self._engine.tensor(np.tile(history, (len(tokens), 1)))
            return self._after(
                tokens[:, None], self._engine.forward(earlier, None)[1] if len(history) else None
            )

        return Prepared(run, None)

    def _after(self, tokens: np.ndarray, cache: Any) -> np.ndarray:
        return as_numpy(self._engine.forward(self._engine.tensor(tokens), cache)[0])[:, 0]
