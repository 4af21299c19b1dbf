"""How each engine and each converter uses memory and time. A plug-in's get the cautious defaults."""

from __future__ import annotations

from dataclasses import dataclass, replace

from steadybench.models.architecture import DTYPE_BYTES
from steadybench.models.costs import MB
from steadybench.models.needs.size import Size
from steadybench.models.own import OWN

FLOAT32 = DTYPE_BYTES["float32"]
TORCH_MB = 560  # a process with torch and transformers


@dataclass(frozen=True)
class Habits:
    libraries_mb: float = 1500
    start_s: float = 8.0
    weight_copies: float = 2.0
    table_bytes: float = FLOAT32  # the least for a value of the embedding or the head
    cache_bytes: float | None = FLOAT32  # for a value, unless a setting says. None: the dtype's, or 16 bits
    cache_copies: float = 2.0  # that a point is skipped without room for
    score_bytes: float = 2 * FLOAT32  # that a prefill holds for each head and pair of tokens
    compile_s_per_block: float = 0.0
    compiler_mb: float = 0.0  # beside the libraries, except in a load, which compiles nothing
    seconds_per_point: float = 1.0  # at the least, for warming up and sampling
    slowness_in_16_bits: float = 1.0  # of its products, on a CPU without instructions for them
    is_decoder: bool = False  # ours: it loads one weight at a time, and keeps a latent and windows
    is_torch: bool = False  # it loads the whole model on the host, from mapped files
    widens: bool = False  # on a CPU, it turns weights into float32 for each product
    checked_in_torch: bool = False  # its load is held against transformers in float32


_DECODER = Habits(460, 2.0, 1.0, 0.75, None, 1.0, 0.0, 0.05, is_decoder=True)
_TRANSFORMERS = Habits(TORCH_MB, 6.0, 1.0, 2.0, None, 2.0, 0.0, slowness_in_16_bits=5.0, is_torch=True)
_RUNTIME = Habits(150, 1.0, 1.0, score_bytes=0.0, checked_in_torch=True)
_HABITS = {
    "xla": replace(_DECODER, score_bytes=2.5, compile_s_per_block=0.1, widens=True),
    "native": replace(_DECODER, cache_copies=1.25),  # one of its four arrays is staged
    "transformers": _TRANSFORMERS,
    "torch-compile": replace(_TRANSFORMERS, compiler_mb=940, start_s=15.0),
    "llama.cpp": replace(_RUNTIME, table_bytes=1.1, cache_bytes=2),
    "onnxruntime": replace(_RUNTIME, weight_copies=1.2, cache_bytes=None, score_bytes=FLOAT32),
    "openvino": replace(
        _RUNTIME, libraries_mb=300, start_s=4.0, weight_copies=2.0, table_bytes=1.1, cache_bytes=None
    ),
    OWN: Habits(weight_copies=1.5, cache_copies=3.0, seconds_per_point=30.0),
}


def habits_of(engine: str) -> Habits:
    return _HABITS.get(engine, Habits())


@dataclass(frozen=True)
class Converter:
    libraries_mb: float = 1500
    bytes_per_parameter: float = 2 * FLOAT32  # beside the checkpoint's files, which it maps
    quantising_copies: float = 1.0  # of the largest weight, in float32

    def held_bytes(self, size: Size, quantises: bool) -> float:
        copies = self.quantising_copies if quantises else 1
        weights = self.bytes_per_parameter * size.parameters + copies * FLOAT32 * size.largest
        # Random weights are drawn in float32, and staged as a file.
        return self.libraries_mb * MB + weights + (size.file_bytes or FLOAT32 * size.parameters)


_ENGINES = "steadybench.models.engines"
_CONVERTERS = {
    f"{_ENGINES}.llama_cpp.convert:to_gguf": Converter(450, 0.0),
    f"{_ENGINES}.llama_cpp.convert:to_format": Converter(60, 0.0),
    f"{_ENGINES}.onnxruntime.convert:convert": Converter(TORCH_MB, 2.0, 5.0),
    f"{_ENGINES}.openvino.convert:export": Converter(700, 8.0),
    f"{_ENGINES}.openvino.convert:compress": Converter(400, 3.0, 2.0),
    f"{_ENGINES}.openvino.convert:narrow": Converter(200, 4.0),
}


def converter(function: str) -> Converter:
    return _CONVERTERS.get(function, Converter())
