"""A model that llama.cpp has loaded, and caches of it. Each is freed with the last reference to it."""

from __future__ import annotations

import ctypes
import os
import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.engines.llama_cpp.library import api, attach_pool, logged, type_number

STRINGS_ARE_CODE = True  # they match llama.cpp's log
_BATCH = 2048  # the most tokens in one call, as in llama-bench
_CONTEXT_GRAIN = 256  # llama.cpp sizes a sequence's cache in multiples of this
_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}


@dataclass(frozen=True)
class Settings:
    flash_attention: str
    cache_type: str
    ubatch: int
    repack: bool


class Loaded:
    def __init__(self, files: Sequence[Path], device: Device, settings: Settings) -> None:
        llama = api()
        self.path, self.device, self.settings = files[0], device, settings
        options = llama.llama_model_default_params()
        options.use_extra_bufts = settings.repack
        options.n_gpu_layers = -1 if device.kind == "cuda" else 0
        self._no_gpus = (ctypes.c_void_p * 1)()  # or one would still take over large products
        if device.kind == "cpu":
            options.devices = ctypes.addressof(self._no_gpus)
        paths = (ctypes.c_char_p * len(files))(*map(os.fsencode, files))
        with logged() as log:
            self.handle = llama.llama_model_load_from_splits(paths, len(files), options)
        if not self.handle:
            if "unknown model architecture" in log.cause:
                raise Unsupported(f"{self.path}: this llama.cpp lacks its architecture ({log.cause})")
            raise BenchmarkError(
                f"{self.path}: llama.cpp refuses it ({log.cause}). Download or convert the file again."
            )
        weakref.finalize(self, llama.llama_model_free, self.handle).atexit = False
        if device.kind == "cuda" and not is_offloaded(log.text):
            raise Unsupported(f"{self.path}: llama.cpp did not put all of its layers on the GPU")
        if llama.llama_model_has_encoder(self.handle) or llama.llama_model_is_diffusion(self.handle):
            raise Unsupported(f"{self.path}: it is not a causal language model")
        self.is_repacked = bool(re.search(r"(REPACK|AMX|KLEIDIAI) model buffer", log.text))
        self.vocab_size: int = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.handle))
        self.max_context: int | None = llama.llama_model_n_ctx_train(self.handle) or None
        self.least_cache_bytes = 0  # of one sequence, once a cache has shown it
        self.has_window: bool = llama.llama_model_n_swa(self.handle) > 0
        self.has_state: bool = any(
            test(self.handle) for test in (llama.llama_model_is_recurrent, llama.llama_model_is_hybrid)
        )


def is_offloaded(log: str) -> bool:
    return bool(re.search(r"offloaded (\d+)/\1 layers", log) and re.search(r"CUDA\d+ model buffer", log))


class Batch:
    """The tokens of one call. The last `outputs` of them get logits."""

    def __init__(
        self, tokens: np.ndarray, positions: Sequence[int], sequences: Sequence[int], outputs: int
    ) -> None:
        self.outputs, self.native = outputs, api().llama_batch_init(len(tokens), 0, 1)
        weakref.finalize(self, api().llama_batch_free, self.native).atexit = False
        batch = self.native
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens.tolist()):
            batch.token[index], batch.pos[index] = token, positions[index]
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequences[index]
            batch.logits[index] = index >= len(tokens) - outputs


def text_batch(tokens: np.ndarray, start: int, outputs: int, sequence: int = 0) -> Batch:
    return Batch(tokens, range(start, start + len(tokens)), [sequence] * len(tokens), outputs)


class Cache:
    """What llama.cpp calls a context. Each sequence has room of its own for `length` tokens."""

    def __init__(self, model: Loaded, sequences: int, length: int) -> None:
        llama, settings, threads = api(), model.settings, model.device.thread_count
        if sequences > (most := llama.llama_max_parallel_sequences()):
            raise SkipCase(f"llama.cpp runs at most {most} sequences at once")
        self.model, self.sequences = model, sequences
        grains = -(-length // _CONTEXT_GRAIN)
        grows = not (model.has_window or model.has_state)
        require_memory(model.least_cache_bytes * sequences * (grains if grows else 1), model.device)
        options = llama.llama_context_default_params()
        options.n_ctx = sequences * grains * _CONTEXT_GRAIN
        options.n_seq_max, options.kv_unified, options.swa_full = sequences, False, False
        options.n_batch, options.n_ubatch = max(_BATCH, settings.ubatch), settings.ubatch
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = _FLASH_ATTENTION[settings.flash_attention]
        options.type_k = options.type_v = type_number(settings.cache_type)
        with logged() as log:
            self._handle = llama.llama_init_from_model(model.handle, options)
        if not self._handle:
            raise SkipCase(f"llama.cpp cannot make this cache ({log.cause})", transient="alloc" in log.cause)
        # The model has to outlive it.
        weakref.finalize(self, lambda handle, _: llama.llama_free(handle), self._handle, model).atexit = False
        self._memory = llama.llama_get_memory(self._handle)
        if not self._memory:
            raise Unsupported(f"{model.path}: it is not a causal language model")
        attach_pool(self._handle, threads)
        sizes = re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log.text)
        self.bytes = round(sum(map(float, sizes)) * 2**20) or None
        if sequences == grains == 1:
            model.least_cache_bytes = self.bytes or 0
        self.type = next(iter(re.findall(r" K \((\w+)\):", log.text)), None)  # None: it holds only a state
        self.has_flash_attention = bool(
            self.type
            and re.search(r"flash_attn += (auto|enabled)", log.text)
            and "Flash Attention not supported" not in log.text
        )

    def prompt(self, tokens: np.ndarray, sequence: int = 0) -> list[Batch]:
        """The calls that read `tokens` into that sequence, with logits for the last of them."""
        size = api().llama_n_batch(self._handle)
        return [
            text_batch(tokens[start : start + size], start, int(start + size >= len(tokens)), sequence)
            for start in range(0, len(tokens), size)
        ]

    def decode(self, batches: Sequence[Batch]) -> ctypes._Pointer[ctypes.c_float]:
        """It returns once the logits are on the host."""
        llama = api()
        for batch in batches:
            if status := llama.llama_decode(self._handle, batch.native):
                raise BenchmarkError(f"{self.model.path}: llama_decode failed with the status {status}.")
        return llama.llama_get_logits(self._handle)

    def logits(self, batches: Sequence[Batch]) -> np.ndarray:
        with logged() as log:
            try:
                found = self.decode(batches)
            except BenchmarkError as error:
                raise BenchmarkError(f"{self.model.path}: llama.cpp cannot run it ({log.cause}).") from error
        if not found:
            raise Unsupported(f"{self.model.path}: llama.cpp gives no logits for it")
        return np.ctypeslib.as_array(found, (batches[-1].outputs, self.model.vocab_size)).copy()

    def clear(self) -> None:
        api().llama_memory_clear(self._memory, False)

    def cut(self, sequence: int, length: int) -> None:
        if not api().llama_memory_seq_rm(self._memory, sequence, length, -1):
            raise SkipCase("llama.cpp cannot take back a step of this model")

    def fill(self, history: np.ndarray) -> Callable[[], None]:
        """Gives every sequence this history, and returns what takes them back to it."""
        if not len(history):
            return self.clear
        llama, state = api(), None
        self.logits(self.prompt(history))
        if self.model.has_state:  # which a copied sequence would share, and which cannot be cut back
            self._restore(self._saved(0), 0, range(1, self.sequences))
            state = self._saved(llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY)
        else:
            for sequence in range(1, self.sequences):
                llama.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)

        def rewind() -> None:
            if state is not None:
                self._restore(state, llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY, range(self.sequences))
            for sequence in range(self.sequences):
                self.cut(sequence, len(history))

        return rewind

    def _saved(self, flags: int) -> ctypes.Array[ctypes.c_uint8]:
        state = (ctypes.c_uint8 * api().llama_state_seq_get_size_ext(self._handle, 0, flags))()
        api().llama_state_seq_get_data_ext(self._handle, state, len(state), 0, flags)
        return state

    def _restore(self, state: ctypes.Array[ctypes.c_uint8], flags: int, sequences: range) -> None:
        for sequence in sequences:
            if not api().llama_state_seq_set_data_ext(self._handle, state, len(state), sequence, flags):
                raise SkipCase("llama.cpp cannot restore the state of this model")
