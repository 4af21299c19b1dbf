"""The engine `transformers`: any causal model that Hugging Face transformers loads, uncompiled."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models import costs
from steadybench.models.architecture import DTYPE_BYTES, Architecture
from steadybench.models.engines import hf_loading
from steadybench.models.engines.hf_cache import Rewinder, holds_only_keys_and_values, tensor_bytes
from steadybench.models.engines.limits import CONTEXT_NAMES
from steadybench.models.readers import huggingface
from steadybench.models.readers.hf_support import other_task
from steadybench.models.readers.hf_weights import BUFFERS, Weights, open_weights
from steadybench.models.readers.lora import Merged
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import (
    LOAD_CHECK_TOKENS,
    prompt,
    require_agreement,
    require_step_agreement,
    step_tokens,
    tolerance,
)
from steadybench.plugin.model import Call, engine_builder

# What a forward pass and its output may call the cache, by model and by release of transformers.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# A prompt's activations, in multiples of its hidden states: the MLP's three wide arrays, and spare.
_ACTIVATION_COPIES = 24
# A recurrent state up to this share of the weights is copied back after each step. More would show in the time.
_FREE_COPY_SHARE = 0.005
SCORED_TOKENS = 128  # at a time: the logits of a large vocabulary take 1 MB a token
MOVING_STATE = (
    "the recurrent state moves on with each repeated step, as copying it back would add to the time"
)


def cache_argument(model: Any) -> str:
    """Empty if it takes no cache."""
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in _CACHE_NAMES if name in accepted), "")


def open_engine(
    source: Source, dtype: str, contexts: list[int], device: Device, attention: str = "auto"
) -> TransformersEngine:
    try:
        import transformers  # noqa: F401
    except ImportError as error:
        raise SkipCase(
            "transformers is not installed: pip install 'transformers>=5'", transient=True
        ) from error
    if dtype in DTYPE_BYTES:
        return TransformersEngine(source, dtype, device, attention)
    from steadybench.models.engines import hf_quantised  # it builds on this module

    kind = hf_quantised.StoredEngine if source.ready_made else hf_quantised.TorchaoEngine
    return kind(source, dtype, device, attention)


build = engine_builder(open_engine)


class TransformersEngine:
    framework = "torch"

    def __init__(self, source: Source, dtype: str, device: Device, attention: str = "auto") -> None:
        import torch

        self.source, self.dtype, self.device, self.attention = source, dtype, device, attention
        path, files = source.config_path, source.weight_files
        self._weights = self._open_weights() if files else None
        values = self._weights.config if self._weights else source.config
        self._notes = list(self._weights.notes) if self._weights else []
        self.config = hf_loading.make_config(path, values, bool(files))
        self.text_config = self.config.get_text_config(decoder=True)
        limits = (limit for name in CONTEXT_NAMES if isinstance(limit := self._setting(name), int))
        self.max_context: int | None = next((limit for limit in limits if limit > 0), None)
        self.architecture: Architecture | None
        try:
            self.architecture = huggingface.common_architecture(path, values)
        except BenchmarkError:
            self.architecture = None  # it still runs, without the analytic columns
        try:
            with torch.device("meta"):
                self._outline = self._from_config()
        except ValueError as error:
            if attention == "auto":
                raise
            raise Unsupported(
                f"{path}: in transformers, this model has no `attention: {attention}`."
            ) from error
        self._accepted = inspect.signature(self._outline.forward).parameters
        self._cache_argument = cache_argument(self._outline)
        if not self._cache_argument or (self._setting("is_decoder") is False and other_task(values)):
            cause = other_task(values) or "this model keeps no cache"
            raise Unsupported(f"{path}: {cause}, so it has no decode step to time.")

    def _open_weights(self) -> Weights:
        return open_weights(self.source.config_path, self.source.config, self.source.weight_files)

    @functools.cached_property
    def model(self) -> Any:
        return self.new_model()

    @property
    def parameters(self) -> int:
        return self._outline.num_parameters()

    def new_model(self) -> Any:
        require_memory(self._outline.num_parameters() * DTYPE_BYTES[self.dtype], self.device, "the model")
        return self._on_host().to(self.device.torch)

    def _on_host(self) -> Any:
        import torch

        require_memory(self._outline.num_parameters() * DTYPE_BYTES[self.dtype], Device(), "the model")
        if self._weights is None:
            torch.manual_seed(0)
            return self._from_config().eval()
        model, unused = hf_loading.load(self._outline, self._weights, self.dtype)
        self._notes += unused
        return model.eval()

    @property
    def tolerance(self) -> float:
        return tolerance(self.dtype, self.has_experts())

    @property
    def _widths(self) -> str | costs.Widths:
        return self.dtype

    @property
    def stored_dtype(self) -> str:
        """The narrowest that loses nothing."""
        arrays = self._weights.arrays.items() if self._weights else ()
        kinds = {
            "float32" if isinstance(array, Merged) else array.dtype
            for name, array in arrays
            if not name.endswith(BUFFERS)
        }
        return kinds.pop() if len(kinds) == 1 and kinds <= DTYPE_BYTES.keys() else "float32"

    def validate(self) -> dict[str, Any]:
        length = min(LOAD_CHECK_TOKENS, self.max_context or LOAD_CHECK_TOKENS)
        tokens = prompt(self.text_config.vocab_size, length)[None]
        try:
            full, _ = self.forward(self.tensor(tokens), None, last_only=False)
        except SkipCase:  # it may yet fit an accelerator, or in bfloat16
            remark = f"too large to check in {self.dtype} on the host; each point checks its own output"
            return self._description(None, remark) | {"check": "own_pass"}
        cache, stepped = None, []
        for position in range(length):
            logits, cache = self.forward(self.tensor(tokens[:, position : position + 1]), cache)
            stepped.append(as_numpy(logits))
        what = "cached decoding disagrees with the full pass"
        require_agreement(np.concatenate(stepped, axis=1), as_numpy(full), self.tolerance, what)
        return self._description(self._cache_sizes[0]) | {"check": "own_pass"}

    def stored_as(self) -> dict[str, Any]:
        size, parameters = self._weight_bytes(), self._outline.num_parameters()
        return costs.stored_as(self.dtype, size, parameters, self.dtype, self.dtype)

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        self.require_memory(1, len(tokens))
        cache, done, size = None, 0, SCORED_TOKENS
        while done < len(tokens):
            logits, cache = self.forward(self.tensor(tokens[None, done : done + size]), cache, False)
            yield as_numpy(logits)[0]
            done += size
            if not holds_only_keys_and_values(cache):  # some recurrent layers go on by one token only
                size = 1

    def prefill(self, length: int) -> Call:
        self.require_memory(1, length)
        tokens = self.tensor(prompt(self.text_config.vocab_size, length)[None])
        allocated = tensor_bytes(self.forward(tokens, None)[1])

        def check(logits: Any) -> None:
            stepped, _ = self.forward(tokens[:, -1:], self._filled_cache(1, length - 1))
            what = "the prefill disagrees with a decode step"
            require_agreement(as_numpy(logits), as_numpy(stepped), self.tolerance, what)

        work = self.prefill_work(length)
        return Call(lambda: self.forward(tokens, None)[0], check, work, self.details(1, length, allocated))

    def decode(self, batch_size: int, context: int) -> Call:
        self.require_memory(batch_size, context)
        vocab_size = self.text_config.vocab_size
        expected = self.last_logits(context)
        cache = self._filled_cache(batch_size, context - 1)
        tokens = self.tensor(step_tokens(vocab_size, batch_size, context)[:, None])
        rewinder = Rewinder(cache, lambda: self.forward(tokens, cache)[1])
        rewinds = rewinder.state_bytes <= _FREE_COPY_SHARE * self._weight_bytes()
        steps = 0

        def run() -> Any:
            nonlocal steps
            logits, _ = self.forward(tokens, cache)
            rewinder.rewind(state=rewinds)
            steps += 1
            return logits

        def check(logits: Any) -> None:
            if (
                steps > 1 and not rewinds and logits.isfinite().all()
            ):  # of a later state, which nothing predicts
                rewinder.rewind()
                logits = run()
            require_step_agreement(as_numpy(logits)[:, 0], expected, self.tolerance)

        work = self.decode_work(batch_size, context)
        remarks = () if rewinds else (MOVING_STATE,)
        return Call(run, check, work, self.details(batch_size, context, rewinder.allocated, *remarks))

    def prefill_work(self, length: int) -> dict[str, int]:
        model = self.architecture
        return costs.prefill_work(model, self._widths, length) if model else {"tokens": length}

    def decode_work(self, batch_size: int, context: int) -> dict[str, int]:
        model = self.architecture
        return (
            costs.decode_work(model, self._widths, batch_size, context) if model else {"tokens": batch_size}
        )

    def last_logits(self, length: int) -> np.ndarray:
        """After the prompt of that length."""
        tokens = self.tensor(prompt(self.text_config.vocab_size, length)[None])
        return as_numpy(self.forward(tokens, None)[0])[0]

    def options(self, cache: Any, last_only: bool = True) -> dict[str, Any]:
        """For a forward pass."""
        kept = {"logits_to_keep": 1} if last_only and "logits_to_keep" in self._accepted else {}
        return {self._cache_argument: cache, "use_cache": True, **kept}

    def _from_config(self) -> Any:
        import torch
        from transformers import AutoModelForCausalLM

        dtype = getattr(torch, self.dtype)
        chosen = {} if self.attention == "auto" else {"attn_implementation": self.attention}
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(self.config), dtype=dtype, trust_remote_code=False, **chosen
        )

    def tensor(self, tokens: np.ndarray) -> Any:
        import torch

        return torch.tensor(tokens, dtype=torch.long, device=self.device.torch)

    def forward(self, tokens: Any, cache: Any, last_only: bool = True) -> tuple[Any, Any]:
        import torch

        model = self.model
        with torch.inference_mode():
            output = model(input_ids=tokens, **self.options(cache, last_only))
        cache = next((value for name, value in output.items() if name in _CACHE_NAMES), None)
        if cache is None:
            raise SkipCase("this model returns no cache, so it is not set up for decoding")
        return output.logits[:, -1:] if last_only else output.logits, cache

    def _filled_cache(self, batch_size: int, length: int) -> Any:
        if length == 0:
            return None
        tokens = self.tensor(prompt(self.text_config.vocab_size, length)[None])
        cache = self.forward(tokens, None)[1]
        if batch_size > 1 and holds_only_keys_and_values(cache):
            cache.batch_repeat_interleave(batch_size)
        elif batch_size > 1:
            require_memory(batch_size * self._activation_bytes(length), self.device, "filling the cache")
            cache = self.forward(tokens.repeat(batch_size, 1), None)[1]
        return cache

    @functools.cached_property
    def _cache_sizes(self) -> tuple[int, int]:
        """(values added by each token, bytes of a sequence's fixed state), seen on a real cache."""
        one, two = (tensor_bytes(self._filled_cache(1, length)) for length in (1, 2))
        return (two - one) // DTYPE_BYTES[self.dtype], 2 * one - two

    def _cache_bytes(self, batch_size: int, context: int) -> int:
        if self.architecture:
            return costs.cache_bytes(self.architecture, self.dtype, batch_size, context)
        per_token, fixed = self._cache_sizes
        return batch_size * (fixed + context * per_token * DTYPE_BYTES[self.dtype])

    def _activation_bytes(self, length: int) -> int:
        return length * self.text_config.hidden_size * _ACTIVATION_COPIES * DTYPE_BYTES[self.dtype]

    def require_memory(self, batch_size: int, context: int) -> None:
        """Set-up holds the cache twice."""
        assert self.model is not None  # the weights count as used
        logits = batch_size * self.text_config.vocab_size * DTYPE_BYTES["float32"]
        needed = 2 * self._cache_bytes(batch_size, context) + self._activation_bytes(context) + logits
        require_memory(needed, self.device)

    def details(self, batch_size: int, context: int, allocated: int, *remarks: str) -> dict[str, Any]:
        # The load check cannot name unused weights of a model that is too large for it.
        notes = [self._description(None)["note"]] if self._notes else []
        sizes = {"kv_cache_mb": self._cache_bytes(batch_size, context) / costs.MB}
        if self.architecture:
            sizes = costs.cache_columns(self.architecture, self.dtype, batch_size, context)
        return self.stored_as() | {
            "note": "; ".join([*notes, *remarks]),
            "attention": self.model.config.get_text_config(decoder=True)._attn_implementation,
            **sizes,
            "kv_cache_allocated_mb": allocated / costs.MB,
        }

    def _weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.model.parameters())

    def _setting(self, name: str) -> Any:
        """If some blocks have their own value, transformers raises. That of the others is given."""
        try:
            return getattr(self.text_config, name, None)
        except RuntimeError:
            return vars(self.text_config).get(name)

    def has_experts(self) -> bool:
        return any(".experts." in name for name, _ in self._outline.named_parameters())

    def _description(self, values_per_token: int | None, *remarks: str) -> dict[str, Any]:
        notes = [*self._notes, *remarks]
        if self.architecture:
            return costs.describe(self.architecture) | {"note": "; ".join(notes)}
        setting = self._setting
        heads, latent = setting("num_attention_heads"), setting("kv_lora_rank")
        kv_heads = setting("num_key_value_heads")
        heads, kv_heads = (max(each) if isinstance(each, list) else each for each in (heads, kv_heads))
        kv_heads = kv_heads or (1 if setting("multi_query") else heads)
        parameters = self._outline.num_parameters()
        has_cache_size = values_per_token is not None and self.max_context is not None
        return {
            "type": "MLA" if latent else heads and ("GQA" if kv_heads < heads else "MHA"),
            "moe": self.has_experts(),
            "num_blocks": setting("num_hidden_layers"),
            "dim": setting("hidden_size"),
            "n_heads": heads,
            "kv_heads": kv_heads,
            "max_context": self.max_context,
            "down_dim_kv": latent,
            "params_m": parameters / 1e6,
            "active_params_m": None if self.has_experts() else parameters / 1e6,
            "cache_values_per_token": values_per_token,
            "theoretical_cache_mb": (
                (values_per_token or 0) * (self.max_context or 0) * DTYPE_BYTES["float32"] / costs.MB
                if has_cache_size
                else None
            ),
            "note": "; ".join([*notes, "FLOPs and bytes are not known for this architecture's inference"]),
        }


def as_numpy(tensor: Any) -> np.ndarray:
    return tensor.float().cpu().numpy()
