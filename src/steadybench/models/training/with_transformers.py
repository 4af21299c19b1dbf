"""Training in `transformers`: the library's own model, autograd and torch's fused AdamW, uncompiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.measure.scratch import SCRATCH
from steadybench.models.architecture import Architecture
from steadybench.models.engines.hf_transformers import as_numpy, open_engine
from steadybench.models.readers.formats import read_architecture
from steadybench.models.training.steps import case_maker
from steadybench.models.training.trainer import (
    BETA1,
    BETA2,
    EPSILON,
    PROBED_TOKENS,
    STATE_BYTES,
    WEIGHT_DECAY,
    Arrays,
    Held,
    Reference,
)
from steadybench.plugin.kinds import Source

_TRIAL_TOKENS = 256  # the longest sequence from whose activations a batch's are predicted
_LOGIT_COPIES = 2  # gradients of that size, beside the one copy that is saved
WIDE_EXPERTS = "autocast does not reach transformers' grouped experts, which multiply in float32"


class _Routing(TorchFunctionMode):
    """Notes what each `topk` chooses, or has it choose as given. A change of expert would make the loss jump."""

    def __init__(self, given: Sequence[Any] = ()) -> None:
        super().__init__()
        self.choices: list[Any] = []
        self._given = iter(given)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        found = function(*args, **kwargs)
        if function not in (torch.topk, torch.Tensor.topk):
            return found
        self.choices.append(chosen := next(self._given, found.indices))
        scores = args[0] if args else kwargs["input"]
        axis = args[2] if len(args) > 2 else kwargs.get("dim", -1)
        return type(found)((scores.gather(axis, chosen), chosen))


def _losses(forward: Callable[..., Any], tokens: Any, dtype: Any = torch.float32) -> Any:
    logits = forward(input_ids=tokens[:, :-1], use_cache=False).logits.to(dtype)
    flat = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="none")
    return flat.view(len(tokens), -1)


def _with_latent(source: Source) -> Architecture | None:
    """The engine has no costs for MLA, which it caches in its own way. Training keeps no cache."""
    try:
        model = read_architecture(source)
    except BenchmarkError:
        return None
    return model if model.latent else None


class TransformersTrainer:
    framework = "torch"

    def __init__(self, source: Source, dtype: str, device: Device, attention: str = "auto") -> None:
        self._engine = engine = open_engine(source, "float32", [], device, attention)
        self._dtype, self._device = dtype, device
        self.architecture, self.max_context = engine.architecture or _with_latent(source), engine.max_context
        self.vocab_size: int = engine.text_config.vocab_size
        self.parameters = engine.parameters
        self._model: Any = None
        self._optimiser: Any = None

    def _unchanged_model(self) -> Any:
        """In evaluation mode, which leaves out dropout, as our decoder does."""
        if self._model is None or self._optimiser is not None:
            self.release()
            self._model = self._engine.new_model()
            for module in self._model.modules():
                if isinstance(module, torch.nn.Embedding):
                    module.padding_idx = None  # no random token is padding, so each has its gradient
        return self._model

    def _saved_bytes(self, length: int) -> int:
        """What one sequence keeps for the backward pass in float32, apart from weights."""
        if (known := SCRATCH.read(f"saved-{length}") if SCRATCH.folder else None) is not None:
            return known
        model, saved = self._unchanged_model(), {}

        def note(tensor: Any) -> None:
            saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda nothing: nothing):
            _losses(model, self._tokens[:1, : length + 1])
        weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
        size = sum(storage.nbytes() for place, storage in saved.items() if place not in weights)
        if SCRATCH.folder:
            SCRATCH.keep(f"saved-{length}", size)
        return size

    def _activation_bytes(self, batch: int, length: int) -> float:
        """A token's share grows with the length where attention keeps its scores."""
        trial = min(length, _TRIAL_TOKENS)
        per_token = self._saved_bytes(trial) / trial
        if length > trial:
            growth = (per_token - self._saved_bytes(trial // 2) / (trial // 2)) / (trial // 2)
            per_token += max(growth, 0) * (length - trial)
        return batch * length * (per_token + _LOGIT_COPIES * self.vocab_size * torch.float32.itemsize)

    def prepare(self, tokens: np.ndarray) -> dict[str, Any]:
        self._tokens = self._engine.tensor(tokens)
        config, is_mixed = self._unchanged_model().config.get_text_config(decoder=True), self._is_mixed
        further = STATE_BYTES - torch.float32.itemsize + is_mixed * torch.bfloat16.itemsize
        needed = further * self.parameters + self._activation_bytes(*tokens[:, 1:].shape)
        require_memory(needed, self._device, "a step, beside the weights,")
        is_grouped = getattr(config, "_experts_implementation", None) == "grouped_mm"
        note = WIDE_EXPERTS if is_mixed and is_grouped and self._engine.has_experts() else None
        return {"compute_type": self._dtype, "attention": config._attn_implementation, "note": note}

    @property
    def _is_mixed(self) -> bool:
        return self._dtype == "bfloat16"

    def _trained(self) -> dict[str, Any]:
        return {name: weight for name, weight in self._model.named_parameters() if weight.requires_grad}

    def start(self) -> None:
        self._unchanged_model()
        self._optimiser = torch.optim.AdamW(
            self._trained().values(), 0.0, (BETA1, BETA2), EPSILON, WEIGHT_DECAY, fused=True
        )

    def release(self) -> None:
        self._model = self._optimiser = None

    def _step(self, rate: float, tokens: Any) -> Any:
        with torch.autocast(self._device.kind, torch.bfloat16, enabled=self._is_mixed):
            losses = _losses(self._model, tokens)
        losses.mean().backward()
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        self._optimiser.zero_grad()
        return losses.detach()

    def step(self, rate: float) -> Any:
        return self._step(rate, self._tokens)

    def probe(self, rate: float) -> np.ndarray:
        with _Routing() as routing:
            losses = self._step(rate, self._tokens[-1:, : PROBED_TOKENS + 1])
        if self._engine.has_experts() and not routing.choices:
            raise SkipCase("its router does not choose by `topk`, so its gradients cannot be checked")
        self._choices = routing.choices
        return as_numpy(losses)[0]

    def held(self) -> Iterator[tuple[str, Held]]:
        """torch makes the moments in the first step, for the weights that have a gradient."""
        states = self._optimiser.state
        for name, weight in self._trained().items():
            if own := states.get(weight):
                yield name, Held(*map(as_numpy, (weight.detach(), own["exp_avg"], own["exp_avg_sq"])))
            elif not states:
                zeros = np.broadcast_to(np.float32(0), weight.shape)
                yield name, Held(as_numpy(weight.detach()), zeros, zeros)

    def reference(self) -> Reference:
        model, tokens = self._unchanged_model(), self._tokens[-1:, : PROBED_TOKENS + 1]

        def losses(moved: Arrays) -> np.ndarray:
            weights = {name: torch.as_tensor(each, device=tokens.device) for name, each in moved.items()}

            def forward(**inputs: Any) -> Any:
                return torch.func.functional_call(model, weights, (), inputs)

            with torch.no_grad(), _Routing(self._choices):
                return _losses(forward, tokens, torch.float64)[0].cpu().numpy()

        return Reference({name: as_numpy(each.detach()) for name, each in self._trained().items()}, losses)


build = functools.partial(case_maker, TransformersTrainer)
