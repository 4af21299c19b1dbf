"""Float32 transformers on an engine's dequantised weights: what that engine would give if it rounded nothing else."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.engines import hf_loading
from steadybench.models.engines.hf_transformers import TransformersEngine, cache_argument
from steadybench.models.engines.runtime import Rounding, Runtime, Unreadable
from steadybench.models.weight_files import some
from steadybench.plugin.kinds import Source

# How far a stored matrix may lie from the original, as a share of the original's size. Rounding to 4 bits gives
# about 0.1, and to 2 bits 0.3. A row that is in another's place gives 1.4, and no rounding does worse than zeros.
MAX_MATRIX_ERROR, MAX_ROW_ERROR = 0.45, 1.0
_SMALL_ROW = 0.1  # of the usual row's size: such a row may drown in its neighbours' scale
_FLOAT32_BYTES = 4


def original(source: Source) -> Any:
    return TransformersEngine(source, "float32", Device()).model


def _shapes(model: Any) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.shape) for name, each in model.named_parameters(remove_duplicate=False)}


def _require_rounding_of(name: str, stored: np.ndarray, exact: np.ndarray) -> None:
    rows = exact.reshape(-1, exact.shape[-1])
    errors, sizes = (np.linalg.norm(each, axis=1) for each in (stored.reshape(rows.shape) - rows, rows))
    size = np.linalg.norm(sizes)
    floor = _SMALL_ROW * size / len(sizes) ** 0.5
    if not (
        np.linalg.norm(errors) <= MAX_MATRIX_ERROR * size
        and (errors <= MAX_ROW_ERROR * np.maximum(sizes, floor)).all()
    ):
        share = np.linalg.norm(errors) / max(size, np.finfo(np.float32).tiny)
        raise WrongOutput(
            f"the converted {name} is no rounding of the checkpoint's: they differ by {share:.2g} of its size"
        )


def _put(model: Any, weights: Iterable[tuple[str, np.ndarray]], compare: bool) -> tuple[set[str], bool]:
    """The names that were given, and whether any had other values. A tied head that is not given stays tied."""
    import torch

    before, given, changed = dict(model.named_parameters(remove_duplicate=False)), set(), False
    tied = [name for name, each in before.items() if each is model.get_input_embeddings().weight]
    for name, values in weights:
        if name in given or name not in before or values.shape != before[name].shape:
            raise Unreadable(f"the stored {name} does not fit the model")
        given.add(name)
        exact = (before[name] if name in tied else before.pop(name)).detach()
        if compare and not np.array_equal(values, exact.numpy()):
            _require_rounding_of(name, values, exact.numpy())
            changed = True
        weight = torch.nn.Parameter(torch.tensor(values), requires_grad=False)
        for target in [name, *(each for each in tied if name == tied[0] and each not in given)]:
            module, _, attribute = target.rpartition(".")
            setattr(model.get_submodule(module), attribute, weight)
    return given | set(tied if tied[0] in given else ()), changed


def rounded_like(runtime: Runtime, model: Any) -> bool:
    """Gives the original model the engine's weights, each checked against its own. Whether any was rounded."""
    return _put(model, runtime.weights(_shapes(model)), compare=True)[1]


def from_stored(runtime: Runtime, source: Source, config: Mapping[str, Any] | None) -> Any:
    """For a ready-made file, which must then hold every weight."""
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.initialization import no_init_weights

    if not config:
        raise Unreadable("its architecture is not known")
    try:
        settings = hf_loading.make_config(source.config_path, config, has_weights=True)
    except BenchmarkError as error:
        raise Unreadable("transformers has no such model") from error
    require_memory(runtime.facts.parameters * _FLOAT32_BYTES, Device(), "the model")
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(settings, dtype=torch.float32, trust_remote_code=False)
    model.tie_weights()
    names = _shapes(model)
    if missing := sorted(names.keys() - _put(model, runtime.weights(names), compare=False)[0]):
        raise Unreadable(f"{some(missing, 1)} cannot be found")
    return model.eval()


def logits(model: Any, tokens: np.ndarray, cache: Any = None) -> np.ndarray:
    import torch

    options = {"use_cache": False} if cache is None else {"use_cache": True, cache_argument(model): cache}
    with torch.inference_mode():
        return model(input_ids=torch.tensor(tokens[None], dtype=torch.long), **options).logits[0].numpy()


def _cut(values: Any, kind: str, block: int = 0) -> Any:
    """Rounds to a float type, or to whole numbers with a scale for each `block` along the last axis."""
    import torch

    if not kind.startswith("int"):
        return values.to(getattr(torch, kind)).to(values.dtype)
    width = values.shape[-1]
    # An engine with rows that its blocks do not divide takes smaller ones, which stray less.
    block = min(block or width, width)
    blocks = torch.nn.functional.pad(values, (0, -width % block)).unflatten(-1, (-1, block))
    steps = 2 ** (int(kind.removeprefix("int")) - 1) - 1
    scales = blocks.abs().amax(-1, keepdim=True).clamp_min(torch.finfo(torch.float32).tiny) / steps
    return ((blocks / scales).round() * scales).flatten(-2)[..., :width]


def _rounding_cache(model: Any, rounding: Rounding) -> Any:
    from transformers import DynamicCache

    class Cache(DynamicCache):
        def update(self, keys: Any, values: Any, *rest: Any, **options: Any) -> Any:
            keys, values = (_cut(each, rounding.cache, rounding.cache_block) for each in (keys, values))
            return super().update(keys, values, *rest, **options)

    return Cache(config=model.config)


def imitation(model: Any, tokens: np.ndarray, rounding: Rounding) -> np.ndarray:
    """The logits if the model rounds as the engine says that it does. This spoils the model."""
    import torch

    def quantise_input(block: int, module: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return (_cut(inputs[0], "int8", block), *inputs[1:]) if inputs else inputs

    def cut_output(module: Any, inputs: Any, output: Any) -> Any:
        is_float = isinstance(output, torch.Tensor) and output.is_floating_point()
        return _cut(output, rounding.floats) if is_float else output

    for name, module in model.named_modules():
        own = list(module.parameters(recurse=False))
        multiplies = any(each.ndim > 1 for each in own) and not isinstance(module, torch.nn.Embedding)
        block = rounding.block_of(name) if multiplies and rounding.block_of else rounding.activation_block
        if multiplies and block is not None:
            module.register_forward_pre_hook(partial(quantise_input, block))
        if rounding.floats != "float32":
            module.register_forward_hook(cut_output)
            for each in own:
                each.data = _cut(each.data, rounding.floats)
    if rounding.cache != "float32":
        with contextlib.suppress(TypeError, ValueError, AttributeError):  # it has a cache of another kind
            return logits(model, tokens, _rounding_cache(model, rounding))
    return logits(model, tokens)
