"""The engine `transformers`: any causal model that Hugging Face transformers loads, uncompiled."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models import costs
from steadybench.models.architecture import DTYPE_BYTES, Architecture
from steadybench.models.readers import huggingface
from steadybench.models.readers.safetensors_index import index_safetensors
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


def open_engine(source: Source, dtype: str, contexts: list[int], device: Device) -> TransformersEngine:
    try:
        import transformers  # noqa: F401
    except ImportError as error:
        raise SkipCase(
            "transformers is not installed: pip install 'transformers>=5'", transient=True
        ) from error
    return TransformersEngine(source, dtype, device)


build = engine_builder(open_engine)


class TransformersEngine:
    framework = "torch"

    def __init__(self, source: Source, dtype: str, device: Device) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.source, self.dtype, self.device = source, dtype, device
        self.config = _config(source)
        self.text_config = self.config.get_text_config(decoder=True)
        self.max_context: int | None = getattr(self.text_config, "max_position_embeddings", None)
        self.architecture: Architecture | None
        try:
            self.architecture = huggingface.architecture(source.config_path, source.config)
        except BenchmarkError:
            self.architecture = None  # it still runs, without the analytic columns
        with torch.device("meta"):
            self._outline = self._from_config()
        self._accepted = inspect.signature(self._outline.forward).parameters
        self._cache_argument = next((name for name in _CACHE_NAMES if name in self._accepted), "")
        if not self._cache_argument:
            raise Unsupported(
                f"{source.config_path}: this model keeps no cache, so it has no decode step to time."
            )
        self._tolerance = tolerance(dtype, self._has_experts())

    @functools.cached_property
    def model(self) -> Any:
        import torch
        from transformers import AutoModelForCausalLM

        size = self._outline.num_parameters() * DTYPE_BYTES[self.dtype]
        require_memory(size, Device(), "the model")  # it passes through the host
        require_memory(size, self.device, "the model")
        if not self.source.weight_files:
            torch.manual_seed(0)
            return self._from_config().to(self.device.torch).eval()
        for file in self.source.weight_files:
            index_safetensors(file)  # for its plain message about a damaged file
        model, report = AutoModelForCausalLM.from_pretrained(
            self.source.config_path.parent,
            config=self.config,
            dtype=getattr(torch, self.dtype),
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
            output_loading_info=True,
        )
        if report["missing_keys"]:  # transformers would fill them at random and go on
            raise BenchmarkError(
                f"{self.source.weight_files[0]}: {min(report['missing_keys'])} is missing, though the config "
                "needs it. Check that the config and the weights are of one causal language model."
            )
        return model.to(self.device.torch).eval()

    def validate(self) -> dict[str, Any]:
        length = min(LOAD_CHECK_TOKENS, self.max_context or LOAD_CHECK_TOKENS)
        tokens = prompt(self.text_config.vocab_size, length)[None]
        try:
            full, _ = self._forward(self._tensor(tokens), None, last_only=False)
        except SkipCase:  # it may yet fit an accelerator, or in bfloat16
            note = "too large to check in float32 on the host; each point checks its own output"
            return self._description(None) | {"note": note}
        cache, stepped = None, []
        for position in range(length):
            logits, cache = self._forward(self._tensor(tokens[:, position : position + 1]), cache)
            stepped.append(_numpy(logits))
        what = "cached decoding disagrees with the full pass"
        require_agreement(np.concatenate(stepped, axis=1), _numpy(full), self._tolerance, what)
        return self._description(self._cache_sizes[0])

    def prefill(self, length: int) -> Call:
        self._require_memory(1, length)
        tokens = self._tensor(prompt(self.text_config.vocab_size, length)[None])
        allocated = _tensor_bytes(self._forward(tokens, None)[1])

        def check(logits: Any) -> None:
            stepped, _ = self._forward(tokens[:, -1:], self._filled_cache(1, length - 1))
            what = "the prefill disagrees with a decode step"
            require_agreement(_numpy(logits), _numpy(stepped), self._tolerance, what)

        work = {"tokens": length}
        if self.architecture:
            work = costs.prefill_work(self.architecture, self.dtype, length)
        return Call(lambda: self._forward(tokens, None)[0], check, work, self._details(1, length, allocated))

    def decode(self, batch_size: int, context: int) -> Call:
        self._require_memory(batch_size, context)
        vocab_size = self.text_config.vocab_size
        expected = _numpy(self._forward(self._tensor(prompt(vocab_size, context)[None]), None)[0])[0]
        cache = self._filled_cache(batch_size, context - 1)
        tokens = self._tensor(step_tokens(vocab_size, batch_size, context)[:, None])
        allocated = _tensor_bytes(self._forward(tokens, copy.deepcopy(cache))[1])
        rewind = _rewinder(cache)

        def run() -> Any:
            logits, _ = self._forward(tokens, cache)
            rewind()
            return logits

        def check(logits: Any) -> None:
            require_step_agreement(_numpy(logits)[:, 0], expected, self._tolerance)

        work = {"tokens": batch_size}
        if self.architecture:
            work = costs.decode_work(self.architecture, self.dtype, batch_size, context)
        return Call(run, check, work, self._details(batch_size, context, allocated))

    def _from_config(self) -> Any:
        import torch
        from transformers import AutoModelForCausalLM

        dtype = getattr(torch, self.dtype)
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(self.config), dtype=dtype, trust_remote_code=False
        )

    def _tensor(self, tokens: np.ndarray) -> Any:
        import torch

        return torch.tensor(tokens, dtype=torch.long, device=self.device.torch)

    def _forward(self, tokens: Any, cache: Any, last_only: bool = True) -> tuple[Any, Any]:
        import torch

        model = self.model
        options = {self._cache_argument: cache, "use_cache": True}
        if last_only and "logits_to_keep" in self._accepted:
            options["logits_to_keep"] = 1
        with torch.inference_mode():
            output = model(input_ids=tokens, **options)
        cache = next((value for name, value in output.items() if name in _CACHE_NAMES), None)
        if cache is None:
            raise SkipCase("this model returns no cache, so it is not set up for decoding")
        return output.logits[:, -1:] if last_only else output.logits, cache

    def _filled_cache(self, batch_size: int, length: int) -> Any:
        if length == 0:
            return None
        tokens = self._tensor(prompt(self.text_config.vocab_size, length)[None])
        cache = self._forward(tokens, None)[1]
        if batch_size > 1 and _holds_only_keys_and_values(cache):
            cache.batch_repeat_interleave(batch_size)
        elif batch_size > 1:
            require_memory(batch_size * self._activation_bytes(length), self.device, "filling the cache")
            cache = self._forward(tokens.repeat(batch_size, 1), None)[1]
        return cache

    @functools.cached_property
    def _cache_sizes(self) -> tuple[int, int]:
        """(values added by each token, bytes of a sequence's fixed state), seen on a real cache."""
        one, two = (_tensor_bytes(self._filled_cache(1, length)) for length in (1, 2))
        return (two - one) // DTYPE_BYTES[self.dtype], 2 * one - two

    def _cache_bytes(self, batch_size: int, context: int) -> int:
        if self.architecture:
            return costs.cache_bytes(self.architecture, self.dtype, batch_size, context)
        per_token, fixed = self._cache_sizes
        return batch_size * (fixed + context * per_token * DTYPE_BYTES[self.dtype])

    def _activation_bytes(self, length: int) -> int:
        return length * self.text_config.hidden_size * _ACTIVATION_COPIES * DTYPE_BYTES[self.dtype]

    def _require_memory(self, batch_size: int, context: int) -> None:
        """Set-up holds the cache twice."""
        assert self.model is not None  # the weights count as used
        logits = batch_size * self.text_config.vocab_size * DTYPE_BYTES["float32"]
        needed = 2 * self._cache_bytes(batch_size, context) + self._activation_bytes(context) + logits
        require_memory(needed, self.device)

    def _details(self, batch_size: int, context: int, allocated: int) -> dict[str, Any]:
        return {
            "kv_cache_mb": self._cache_bytes(batch_size, context) / costs.MB,
            "kv_cache_allocated_mb": allocated / costs.MB,
            "weights_mb": sum(weight.nbytes for weight in self.model.parameters()) / costs.MB,
        }

    def _has_experts(self) -> bool:
        return any(".experts." in name for name, _ in self._outline.named_parameters())

    def _description(self, values_per_token: int | None) -> dict[str, Any]:
        if self.architecture:
            return costs.describe(self.architecture)
        setting = functools.partial(getattr, self.text_config)
        heads, latent = setting("num_attention_heads", None), setting("kv_lora_rank", None)
        kv_heads = setting("num_key_value_heads", None) or (1 if setting("multi_query", False) else heads)
        parameters = self._outline.num_parameters()
        has_cache_size = values_per_token is not None and self.max_context is not None
        return {
            "type": "MLA" if latent else heads and ("GQA" if kv_heads < heads else "MHA"),
            "moe": self._has_experts(),
            "num_blocks": setting("num_hidden_layers", None),
            "dim": setting("hidden_size", None),
            "n_heads": heads,
            "kv_heads": kv_heads,
            "max_context": self.max_context,
            "down_dim_kv": latent,
            "params_m": parameters / 1e6,
            "active_params_m": None if self._has_experts() else parameters / 1e6,
            "cache_values_per_token": values_per_token,
            "theoretical_cache_mb": (
                (values_per_token or 0) * (self.max_context or 0) * DTYPE_BYTES["float32"] / costs.MB
                if has_cache_size
                else None
            ),
            "note": "FLOPs and bytes are not known for this architecture",
        }


def _config(source: Source) -> Any:
    """Built from the parsed values and transformers' own classes, so no code of the model's runs."""
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

    family = str(source.config["model_type"])
    if family not in CONFIG_MAPPING or CONFIG_MAPPING[family] not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Unsupported(
            f"{source.config_path}: transformers has no causal language model of `model_type: {family}`, "
            "and a model's own code is never run."
        )
    if source.config.get("quantization_config"):
        raise Unsupported(
            f"{source.config_path}: `quantization_config` is not supported: the dtype would be untrue."
        )
    # These keys name code, kernels or weight files to fetch in place of the library's own.
    redirects = ("auto_map", "attn_implementation", "experts_implementation", "transformers_weights")
    values = {
        key: value for key, value in source.config.items() if not (key in redirects or key.startswith("_"))
    }
    with tempfile.TemporaryDirectory() as folder:  # only a config read from a file is brought up to date
        Path(folder, "config.json").write_text(json.dumps(values))
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _numpy(tensor: Any) -> np.ndarray:
    return tensor.float().cpu().numpy()


def _holders(cache: Any) -> list[Any]:
    return [] if cache is None else [cache, *getattr(cache, "layers", ())]


def _holds_only_keys_and_values(cache: Any) -> bool:
    kinds = {type(layer).__name__ for layer in getattr(cache, "layers", ())}
    return bool(kinds) and kinds <= {"DynamicLayer", "DynamicSlidingWindowLayer"}


def _rewinder(cache: Any) -> Callable[[], None]:
    """Undoes a step without copying, so that every timed step is at the same context."""
    holders = _holders(cache)
    if holders[1:] and all(type(layer).__name__ == "DynamicLayer" for layer in holders[1:]):
        return lambda: cache.crop(-1)
    # A window that has dropped a token cannot be cropped. A step replaces its tensors, so keep the old ones.
    saved = [dict(vars(holder)) for holder in holders]

    def restore() -> None:
        for holder, attributes in zip(holders, saved, strict=True):
            vars(holder).update(attributes)

    return restore


def _tensor_bytes(cache: Any) -> int:
    def tensors(value: Any) -> Iterator[Any]:
        if isinstance(value, dict | list | tuple):
            yield from itertools.chain(*map(tensors, value.values() if isinstance(value, dict) else value))
        elif hasattr(value, "nbytes") and value.is_floating_point():
            yield value

    return sum(tensor.nbytes for holder in _holders(cache) for tensor in tensors(vars(holder)))
