"""For one device: compiles each program, and sets its memory beside what the product predicts."""

import itertools
import math
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import models
from programs import Absent, Decoder, Trainer, pallas
from targets import TARGETS

from steadybench.errors import SkipCase
from steadybench.matmul.tiles import DEFAULT_TILES, ELEMENT_BYTES, fitted, spell, why_unfit
from steadybench.models import costs
from steadybench.models.architecture import is_matrix, weight_shapes
from steadybench.models.decoder.formats import AUTO
from steadybench.models.needs import device_memory_mb
from steadybench.models.training.trainer import STATE_BYTES
from steadybench.plugin.kinds import Source

BATCH, CONTEXT, PROMPT, TRAINED = 16, 4096, 2048, (2, 512)
SLACK, SMALL_BYTES = 1.03, 5e6  # for padding, and for tokens and the tables of positions
PLANNED_SLACK_BYTES = 500e6  # it counts the prefill that fills a cache, and scores that cuDNN never stores
FLOAT32_BYTES = 4
DECODERS = [
    *((name, dtype, AUTO) for name in models.DEMOS for dtype in ("float32", "bfloat16")),
    *((name, "bfloat16", AUTO) for name in ("Llama-8B", "Gemma2-2B/2", "Qwen3-30B-A3B/2")),
    ("Llama-8B/2", "float32", AUTO),
    ("Llama-8B/2", "int4", AUTO),
    ("Llama-8B/2", "int8", "int8"),
]
PREFILLS = [("gqa", "float32"), ("mla", "bfloat16"), ("moe", "bfloat16"), ("Llama-8B/2", "bfloat16")]
TRAINERS = [
    ("gqa", "float32"),
    ("moe", "bfloat16"),
    ("SmolLM2-135M/2", "bfloat16"),
    ("Llama-8B/2", "bfloat16"),
]


class Failed(Exception):
    pass


def at_most(what: str, size: float, other: str, limit: float) -> None:
    if size > limit:
        raise Failed(f"{what} takes {size / 1e6:,.1f} MB, over {other}, {limit / 1e6:,.1f} MB")


def alike(what: str, size: float, predicted: float) -> None:
    if not predicted / SLACK <= size <= predicted * SLACK + SMALL_BYTES:
        raise Failed(f"{what} take {size / 1e6:,.1f} MB, where we predict {predicted / 1e6:,.1f} MB")


def whole_bytes(compiled: Any) -> int:
    sizes = compiled.memory_analysis()
    new = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + new + sizes.temp_size_in_bytes


def as_planned(compiled: Any, converted: float, *point: Any) -> None:
    """The planner's estimate, from which a job's request comes, knows nothing of an old GPU's conversions."""
    estimate, whole = device_memory_mb(*point) * costs.MB, whole_bytes(compiled)
    at_most("the program", whole, "twice the planner's estimate", 2 * estimate + converted)
    at_most("the planner's estimate", estimate, "twice the program", 2 * whole + PLANNED_SLACK_BYTES)


def fitting(predicted: float, memory: int) -> None:
    if predicted > memory:
        raise SkipCase(f"it needs {predicted / 1e9:.0f} GB, and the device has {memory / 1e9:.0f}")


def converted_bytes(model: Decoder) -> int:
    """A matrix that the device cannot multiply as it is stored is converted, but only one at a time."""
    if model.ops.compute_type == model.ops.formats.dtype:
        return 0
    shapes = weight_shapes(model.architecture).items()
    largest = max(math.prod(shape[name.count(".experts.") :]) for name, shape in shapes if is_matrix(name))
    return round(1.05 * largest * FLOAT32_BYTES)


def step(device: Absent, memory: int, source: Source, dtype: str, cache_type: str) -> Any:
    model = Decoder(source, dtype, device, cache_type)
    widths = model.ops.formats.widths(model.architecture)
    cache = costs.cache_bytes(model.architecture, widths, BATCH, CONTEXT)
    fitting(held := costs.weight_bytes(model.architecture, widths) + cache, memory)
    compiled = model.compile_step(BATCH, CONTEXT).compiled
    sizes = compiled.memory_analysis()
    alike("the weights and the cache", sizes.argument_size_in_bytes, held)
    alike("the arrays that are updated in place", sizes.alias_size_in_bytes, cache)
    one_array = model.largest_cache_array_bytes(BATCH, CONTEXT)
    widened = model.ops.compute_type != model.ops.formats.cache_type
    allowed = one_array * (FLOAT32_BYTES / model.ops.cache_dtype.itemsize * 1.5 if widened else 0.5)
    at_most(
        "its scratch", sizes.temp_size_in_bytes, "what it needs to convert", allowed + converted_bytes(model)
    )
    as_planned(compiled, converted_bytes(model), model.architecture, dtype, "decode", BATCH, CONTEXT)
    return compiled


def prefill(device: Absent, memory: int, source: Source, dtype: str) -> Any:
    model = Decoder(source, dtype, device)
    architecture, widths = model.architecture, model.ops.formats.widths(model.architecture)
    compiled = model.compile_prefill(1, PROMPT, 1).compiled
    sizes = compiled.memory_analysis()
    alike("the weights", sizes.argument_size_in_bytes, costs.weight_bytes(architecture, widths))
    alike("the results", sizes.output_size_in_bytes, costs.cache_bytes(architecture, widths, 1, PROMPT))
    scores = architecture.n_heads * PROMPT**2 * FLOAT32_BYTES
    at_most("its scratch", sizes.temp_size_in_bytes, "one block's scores", scores + converted_bytes(model))
    as_planned(compiled, converted_bytes(model), architecture, dtype, "prefill", 1, PROMPT)
    return compiled


def train(device: Absent, memory: int, source: Source, dtype: str) -> Any:
    trainer = Trainer(source, dtype, device)
    fitting(STATE_BYTES * trainer.parameters, memory)
    compiled = trainer.compile(*TRAINED)
    kept = 3 * FLOAT32_BYTES * trainer.parameters
    alike(
        "the weights and moments that are updated in place",
        compiled.memory_analysis().alias_size_in_bytes,
        kept,
    )
    as_planned(compiled, 0, trainer.architecture, dtype, "train", *TRAINED)
    return compiled


def kernel(device: Absent, shape: tuple[int, ...], tiles: tuple[int, ...], dtype: str) -> Any:
    compiled = pallas(device, shape, tiles, dtype)
    if not any(size % tile for size, tile in zip(shape, tiles, strict=True)):
        at_most("its scratch", compiled.memory_analysis().temp_size_in_bytes, "a trifle", 1e5)
    return compiled


def largest_tiles(dtype: str, kind: str) -> list[tuple[int, ...]]:
    """Of the powers of two that we accept, those of which no side can double. They are the first to overflow."""
    sides = [1 << bits for bits in range(4, 12)]
    fit = {
        each for each in itertools.product(sides, repeat=3) if not why_unfit(each, (4096,) * 3, dtype, kind)
    }
    return sorted(
        each for each in fit if not any((*each[:at], 2 * each[at], *each[at + 1 :]) in fit for at in range(3))
    )


def checks(device: Absent, memory: int, scratch: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    source = partial(models.source, scratch=scratch)
    for name, dtype, cache_type in DECODERS:
        yield f"decode {name} {dtype}", partial(step, device, memory, source(name), dtype, cache_type)
    for check, chosen in ((prefill, PREFILLS), (train, TRAINERS)):
        for name, dtype in chosen:
            yield f"{check.__name__} {name} {dtype}", partial(check, device, memory, source(name), dtype)
    for dtype in ELEMENT_BYTES:
        default = DEFAULT_TILES[device.kind]
        points = [
            (shape, fitted(default, shape, device.kind)) for shape in ((2048, 512, 1024), (1000, 3000, 100))
        ]
        points += [((4096,) * 3, tiles) for tiles in largest_tiles(dtype, device.kind) if dtype != "float16"]
        for shape, tiles in points:
            if not why_unfit(tiles, shape, dtype, device.kind):
                name = f"pallas {spell(shape)} in {spell(tiles)} {dtype}"
                yield name, partial(kernel, device, shape, tiles, dtype)


def outcome(check: Callable[[], Any], memory: int) -> tuple[str, str]:
    try:
        compiled = check()
        sizes, total = compiled.memory_analysis(), whole_bytes(compiled)
        at_most("the program", total, "the device's memory", memory)
    except SkipCase as reason:
        return "skipped", str(reason)
    except Exception as error:
        return "FAILED", " ".join(str(error).split())[:400]
    fused = ", with cuDNN's attention" if "cudnn$fmha" in compiled.as_text() else ""
    return "passed", f"{total / 1e6:,.0f} MB, of which {sizes.temp_size_in_bytes / 1e6:,.0f} scratch{fused}"


def main(name: str, *only: str) -> int:
    target, results = TARGETS[name], []
    device = Absent(f"{target.kind}:0", target.kind, handle=target.device())
    with tempfile.TemporaryDirectory() as scratch:
        for title, check in checks(device, target.memory, Path(scratch)):
            if any(text in title for text in only or [""]):
                result, detail = outcome(check, target.memory)
                print(f"{name:<5} {result:<8} {title:<50} {detail}", flush=True)
                results.append(result)
    return int(not results or "FAILED" in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
