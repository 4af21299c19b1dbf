"""The seconds that a fresh worker takes over its points, on a modest device of its kind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from steadybench.measure.devices import Device
from steadybench.measure.suite import Point
from steadybench.models.needs.engines import FLOAT32, habits_of
from steadybench.models.needs.memory import cache_bytes
from steadybench.models.needs.work import LOAD, PREFILL, QUALITY, TRAIN, Work
from steadybench.plugin.kinds import Engine
from steadybench.plugin.registry import installed

CALLS = 8  # of a long point: the first, its check, a warm-up and five samples
_FILE_BYTES_PER_S = 300e6  # from a cluster's shared disk
_COPIED_BYTES_PER_S = 1e9  # into memory that is new to the process
# For each parameter, on one core of the host.
_LOADING_S, _QUANTISING_S, _COMPARING_S, _DEQUANTISING_S, _GRADIENT_CHECK_S = (
    3e-9,
    30e-9,
    30e-9,
    140e-9,
    120e-9,
)
_SCORING_S = 30e-9  # for each logit
_CHECKED_TOKENS, _CHECKED_PASSES, _STEPPED_TOKENS = 256, 7, 12
_PROBED_TOKENS, _PROBED_PASSES, _CHECKED_STEPS = 32, 50, 3  # by the check of the gradients
_USUAL_BLOCKS = 30  # that an engine's `compile_s` is for


@dataclass(frozen=True)
class _Speed:
    flops: float
    bytes: float
    start_s: float = 0.0
    compile_factor: float = 1.0

    @staticmethod
    def of(work: Work, device: Device) -> _Speed:
        """A core of an AVX2 server, or an accelerator like a T4."""
        is_narrow = work.width < FLOAT32
        if device.kind != "cpu":
            return _Speed(20e12 if is_narrow else 4e12, 200e9, start_s=15.0, compile_factor=6.0)
        cores = device.thread_count**0.85
        slowness = work.habits.slowness_in_16_bits if is_narrow else 1
        return _Speed(40e9 * cores / slowness, min(8e9 * cores, 40e9))


def _pass_s(work: Work, device: Device, tokens: int, keys: float, logits: int) -> float:
    """Each of the tokens attends over so many keys, summed over the blocks."""
    size, speed = work.size, _Speed.of(work, device)
    head = size.vocab_size * size.dim
    flops = 2 * (
        tokens * (size.active - size.tables + 2 * keys * size.n_heads * size.head_size) + logits * head
    )
    width = work.width
    if work.habits.widens and width < FLOAT32 and (device.kind == "cpu" or work.is_quantised):
        width += 4 * FLOAT32  # written to fresh pages, and read again
    return max(flops, 0) / speed.flops + width * min(size.parameters, tokens * size.active) / speed.bytes


def _prompt_s(work: Work, device: Device, length: int, logits: int = 1) -> float:
    return _pass_s(work, device, length, work.size.keys(length), logits)


def _step_s(work: Work, device: Device, batch_size: int, context: int) -> float:
    reading_s = (
        work.habits.cache_copies * cache_bytes(work, batch_size, context) / _Speed.of(work, device).bytes
    )
    return _pass_s(work, device, batch_size, work.size.keys(context), batch_size) + reading_s


def _compile_s(work: Work, device: Device) -> float:
    """Of one program."""
    engine, blocks = installed(Engine).working.get(work.engine), work.size.blocks
    declared = engine.compile_s * max(1, blocks / _USUAL_BLOCKS) if engine else 0
    return declared + work.habits.compile_s_per_block * blocks * _Speed.of(work, device).compile_factor


def _loading_s(work: Work) -> float:
    size, habits = work.size, work.habits
    quantises = work.is_quantised and not work.is_stored and (habits.is_decoder or habits.is_torch)
    return size.parameters * (_QUANTISING_S if quantises else _LOADING_S)


def _load_check_s(work: Work, device: Device) -> float:
    if work.is_checked_in_torch:
        each_s = _DEQUANTISING_S if work.is_quantised else _COMPARING_S
        passes_s = _CHECKED_PASSES * _prompt_s(work, device, _CHECKED_TOKENS, _CHECKED_TOKENS)
        return habits_of("transformers").start_s + passes_s + each_s * work.size.parameters
    plain_s = _loading_s(work) if work.engine == "native" else 0
    compile_s = 2 * _compile_s(work, device) if work.habits.is_decoder else 0
    return plain_s + compile_s + (_STEPPED_TOKENS + 2) * _step_s(work, device, 1, 1)


def _scoring_s(work: Work, device: Device, tokens: int, window: int) -> float:
    windows = -(-tokens // window)
    each_s = _prompt_s(work, device, window, window) + _SCORING_S * window * work.size.vocab_size
    return _compile_s(work, device) + windows * each_s


def _training_s(work: Work, device: Device, batch_size: int, length: int) -> float:
    size, tokens, speed = work.size, batch_size * length, _Speed.of(work, device)
    step_s = 3 * _pass_s(work, device, tokens, size.keys(length), tokens)
    step_s += 7 * FLOAT32 * size.parameters / speed.bytes
    exact = Work(size, work.engine, "float32")
    check_s = _PROBED_PASSES * _prompt_s(exact, device, _PROBED_TOKENS, _PROBED_TOKENS)
    check_s += _GRADIENT_CHECK_S * size.parameters
    return 5 * _compile_s(work, device) + (CALLS + _CHECKED_STEPS) * step_s + check_s


def _point_s(work: Work, point: Point, device: Device) -> float:
    if point.case == LOAD:
        return _load_check_s(work, device)
    if point.case == QUALITY:
        spent_s = _scoring_s(work, device, work.text_tokens, work.window)
        if reference := work.reference:
            place = device if work.habits.is_decoder else Device(threads=device.threads)
            spent_s += _loading_s(reference) + _scoring_s(reference, place, work.text_tokens, work.window)
        return spent_s
    batch_size, context = point.params.get("batch_size", 1), point.params.get("context", 1)
    if point.case == TRAIN:
        return _training_s(work, device, batch_size, context)
    prompt_s, compile_s = _prompt_s(work, device, context), _compile_s(work, device)
    if point.case == PREFILL:
        return compile_s + (CALLS + 1) * prompt_s
    is_filled_on_host = device.kind == "cpu" or work.habits.is_decoder
    filling_s = is_filled_on_host * 2 * cache_bytes(work, batch_size, context) / _COPIED_BYTES_PER_S
    # Our decoder fills all its points' caches from one prompt.
    filling_s += 0 if work.habits.is_decoder else 2 * prompt_s
    return compile_s + filling_s + CALLS * _step_s(work, device, batch_size, context)


def worker_s(work: Work, points: Sequence[Point], device: Device) -> float:
    habits = work.habits
    spent_s = habits.start_s + _Speed.of(work, device).start_s
    spent_s += work.size.file_bytes / _FILE_BYTES_PER_S + _loading_s(work)
    contexts = [
        point.params["context"] for point in points if point.case != TRAIN and "context" in point.params
    ]
    if habits.is_decoder and contexts:
        spent_s += _compile_s(work, device) + _prompt_s(work, device, max(contexts))
    return spent_s + sum(habits.seconds_per_point + _point_s(work, point, device) for point in points)
