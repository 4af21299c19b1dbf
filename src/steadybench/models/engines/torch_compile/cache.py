"""A static cache of transformers that can be put back to where it was, so that a call can be repeated."""

from __future__ import annotations

from typing import Any

from steadybench.errors import SkipCase
from steadybench.models.engines.hf_cache import contents
from steadybench.models.engines.hf_transformers import TransformersEngine

_PLAIN = ("StaticLayer", "StaticSlidingWindowLayer")


def _is_plain(layer: Any) -> bool:
    return type(layer).__name__ in _PLAIN


def _moves(layer: Any) -> bool:
    """Whether a step overwrites what the next one needs: a full window is shifted, and a state replaced."""
    return not _is_plain(layer) or getattr(layer, "cumulative_length_int", 0) >= layer.max_cache_len


class FilledCache:
    """`batch_size` sequences of room `capacity`, each holding `history` [1, tokens]."""

    def __init__(
        self, engine: TransformersEngine, batch_size: int, capacity: int, history: Any, windows: bool = True
    ) -> None:
        """Without `windows`, layers keep every token and only their masks slide, so no shape ever changes."""
        import torch
        from transformers import StaticCache
        from transformers.cache_utils import StaticLayer

        is_empty = history.shape[1] == 0
        tokens = (
            history.new_zeros((1, 1)) if is_empty else history
        )  # a first pass gives the layers their shapes
        try:
            self.cache = cache = StaticCache(engine.model.config, max_cache_len=capacity)
            if not windows:
                cache.layers = [StaticLayer(capacity) if _is_plain(each) else each for each in cache.layers]
            self.is_plain = all(map(_is_plain, cache.layers))
            with torch.no_grad():
                engine.model(
                    input_ids=tokens.repeat(1 if self.is_plain else batch_size, 1), **engine.options(cache)
                )
        except torch.OutOfMemoryError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, IndexError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise SkipCase(f"this model has no static cache in transformers ({cause})") from error
        if not any(torch.is_tensor(each) and each.ndim for each in contents(cache)):
            raise SkipCase("this model has no static cache in transformers")
        if is_empty:
            cache.reset()
        for layer in cache.layers if self.is_plain and batch_size > 1 else ():
            if layer.is_initialized:
                layer.keys, layer.values = (
                    each.repeat(batch_size, 1, 1, 1) for each in (layer.keys, layer.values)
                )
                layer.batch_size = batch_size
        self._remember(is_empty)

    def _remember(self, is_empty: bool) -> None:
        import torch

        held = contents(self.cache)
        tensors = [each for each in held if torch.is_tensor(each)]
        self._counters = [(each, each.clone()) for each in tensors if not each.is_floating_point()]
        for each in [*tensors, *(old for _, old in self._counters)]:
            torch._dynamo.mark_static_address(each)  # a CUDA graph may then use it in place
        self._scalars = [
            (each, {key: value for key, value in each.items() if isinstance(value, int)})
            for each in held
            if isinstance(each, dict)
        ]
        moving = [] if is_empty and self.is_plain else list(filter(_moves, self.cache.layers))
        states = [each for layer in moving for each in contents(layer) if torch.is_tensor(each) and each.ndim]
        self._states = [(each, each[:1].clone()) for each in states]  # all sequences are alike
        self.moves = bool(self._states)

    def rewind_counters(self) -> None:
        """Those on the device. Call it inside the compiled function, where it costs next to nothing."""
        for now, old in self._counters:
            now.copy_(old)

    def rewind_scalars(self) -> None:
        """Those in Python, which a compiled function takes for constants."""
        for now, old in self._scalars:
            now.update(old)

    def rewind_states(self) -> None:
        """Too slow for a timed call."""
        for now, old in self._states:
            now.copy_(old)
