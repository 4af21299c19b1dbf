"""The bytes that a worker holds at its peak, or that it wants to see free before it starts on a point."""

from __future__ import annotations

from collections.abc import Sequence

from steadybench.measure.devices import ACCELERATOR_HOST_MB, Device
from steadybench.measure.suite import Point
from steadybench.models.costs import MB
from steadybench.models.needs.engines import FLOAT32, TORCH_MB
from steadybench.models.needs.work import LOAD, PREFILL, QUALITY, TRAIN, Work

_PROBE_MB = 140  # our decoder's `libraries_mb` has room for it
_CHECKED_LOGITS, _SCORED_LOGITS = 8 * 256, 4 * 128  # rows that are held at once, copies included
# For each parameter in training: the weight, its gradient and two moments; and what the check keeps on the host.
_STATE_BYTES, _CHECK_BYTES = 16, 12
_LOGIT_COPIES, _SAVED_SCORE_BYTES = 3, 3


def weight_bytes(work: Work) -> float:
    size, habits = work.size, work.habits
    if work.is_stored:  # transformers may unpack it to 16 bits
        return max(size.file_bytes * habits.weight_copies, 2 * size.parameters * habits.is_torch)
    finer_tables = size.tables * max(habits.table_bytes - work.width, 0) * work.is_quantised
    return habits.weight_copies * (size.parameters * work.width + finer_tables)


def cache_bytes(work: Work, batch_size: int, context: int) -> float:
    size, habits = work.size, work.habits
    values = size.cache_width if habits.is_decoder else size.expanded_cache_width
    return batch_size * size.keys(context, habits.is_decoder or habits.is_torch) * values * work.cache_width


def _prompt_bytes(work: Work, length: int) -> float:
    """A prefill's activations, and its cache twice, which no window bounds yet."""
    size = work.size
    score_bytes = 2 * FLOAT32 if work.settings.get("attention") == "eager" else work.habits.score_bytes
    per_token = FLOAT32 * (4 * size.dim + 3 * size.hidden_dim) + score_bytes * size.n_heads * length
    return length * (per_token + 2 * cache_bytes(work, 1, 1))


def _training_bytes(work: Work, batch_size: int, length: int) -> float:
    size = work.size
    saved = FLOAT32 * (10 * size.dim + 5 * size.hidden_dim)
    if work.habits.is_decoder or work.settings.get("attention") == "eager":
        saved += _SAVED_SCORE_BYTES * size.n_heads * length
    per_token = size.blocks * saved + _LOGIT_COPIES * FLOAT32 * size.vocab_size
    rounded_copy = work.width if work.width < FLOAT32 else 0
    return (_STATE_BYTES + rounded_copy) * size.parameters + batch_size * length * per_token


def point_bytes(work: Work, case: str, batch_size: int, context: int) -> float:
    """On the device, beside the weights. In training, with them."""
    if case == TRAIN:
        return _training_bytes(work, batch_size, context)
    size = work.size
    if case == PREFILL:
        return _prompt_bytes(work, context)
    cache = cache_bytes(work, batch_size, context)
    outputs = batch_size * FLOAT32 * 2 * (size.vocab_size + size.n_heads * context)
    step = cache * (work.habits.cache_copies + 1 / size.blocks) + outputs
    return max(step, _prompt_bytes(work, context))


def _widened_bytes(work: Work, is_single_step: bool) -> float:
    """XLA on a CPU widens one weight at a time, but for one sequence's step in bfloat16 all of them at once."""
    if not work.habits.widens or work.width == FLOAT32:
        return 0
    return FLOAT32 * (work.size.parameters if is_single_step and not work.is_quantised else work.size.largest)


def _loading_bytes(work: Work, on_cpu: bool) -> float:
    size = work.size
    if work.habits.is_decoder:
        staged = FLOAT32 * size.largest * (work.is_quantised + (not on_cpu))
        return max(weight_bytes(work), staged) if on_cpu else staged
    if not work.habits.is_torch or work.is_stored:
        return weight_bytes(work)
    width = max(work.width, 2)  # torchao starts from bfloat16
    if work.is_quantised and not size.file_bytes:
        width = FLOAT32
    is_used_in_place = abs(size.file_bytes / max(size.parameters, 1) - width) < 0.5
    quantised = weight_bytes(work) if work.is_quantised and on_cpu else 0
    return width * size.parameters + (0 if is_used_in_place else size.file_bytes) + quantised


def _load_check_bytes(work: Work) -> float:
    size = work.size
    if work.is_checked_in_torch:
        libraries = 0 if work.habits.is_torch else TORCH_MB * MB
        original = FLOAT32 * size.parameters + (0 if work.is_stored else size.file_bytes)
        compared = FLOAT32 * (2 * size.largest + _CHECKED_LOGITS * size.vocab_size)
        return libraries + weight_bytes(work) + original + compared
    if work.engine == "native":  # beside plain JAX
        return 2 * weight_bytes(work) + FLOAT32 * size.largest * (work.width < FLOAT32)
    return weight_bytes(work) + _widened_bytes(work, is_single_step=True)


def _scoring_bytes(work: Work, window: int, on_cpu: bool) -> float:
    logits = FLOAT32 * _SCORED_LOGITS * work.size.vocab_size
    on_device = weight_bytes(work) + _prompt_bytes(work, window) + _widened_bytes(work, False)
    return logits + on_cpu * on_device


def _on_host(work: Work, point: Point, on_cpu: bool) -> float:
    if point.case == LOAD:
        return _load_check_bytes(work)
    if point.case == QUALITY:
        held, is_ours = _scoring_bytes(work, work.window, on_cpu), work.habits.is_decoder
        if reference := work.reference:  # in JAX, which only our decoder has on the device
            held += _scoring_bytes(reference, work.window, on_cpu or not is_ours)
            held += 0 if is_ours else reference.habits.libraries_mb * MB
        return held
    batch_size, context = point.params.get("batch_size", 1), point.params.get("context", 1)
    on_device = point_bytes(work, point.case, batch_size, context)
    if point.case == TRAIN:
        return on_device if on_cpu else _CHECK_BYTES * work.size.parameters
    if on_cpu:
        return (
            weight_bytes(work) + on_device + _widened_bytes(work, point.case != PREFILL and batch_size == 1)
        )
    # A cache is filled through the host: that of one sequence, and one block of the batch's.
    cache = context * cache_bytes(work, 1, 1) * (3 + batch_size / work.size.blocks)
    return cache + 2 * batch_size * FLOAT32 * work.size.vocab_size


def host_bytes(work: Work, points: Sequence[Point], device: Device) -> float:
    on_cpu = device.kind == "cpu"
    libraries_mb = work.habits.libraries_mb + ACCELERATOR_HOST_MB.get(device.kind, 0)
    libraries_mb += work.habits.compiler_mb * any(point.case != LOAD for point in points)
    held = [_loading_bytes(work, on_cpu), *(_on_host(work, point, on_cpu) for point in points)]
    if not work.habits.is_decoder and any(point.case not in (LOAD, QUALITY) for point in points):
        held.append(on_cpu * weight_bytes(work) + _PROBE_MB * MB)
    return libraries_mb * MB + max(held)
