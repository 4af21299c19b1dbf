"""The cases, and the process in which one tool runs them."""

import contextlib
import json
import os
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from steadybench import plugin
from steadybench.measure.devices import Device
from steadybench.measure.outputs import wait
from steadybench.plugin.registry import installed

TOOLS = ("transformers", "xla", "native", "native-bf16", "llama.cpp", "llama.cpp-fa", "limits")
WARM_S, TURN_S = 0.02, 0.1  # a turn warms up for one call or more, then times one or more
LIMIT_READ_BYTES = 512 << 20  # as much as the model's weights
LIMIT_FMA_CALLS = 2000  # about 15 ms


class Case(NamedTuple):
    title: str
    batch_size: int
    context: int
    prefill: bool = False
    tiny: bool = False


CASES = {
    "b1-64": Case("batch 1, context 64", 1, 64),
    "b1-512": Case("batch 1, context 512", 1, 512),
    "b1-2048": Case("batch 1, context 2048", 1, 2048),
    "b4": Case("batch 4, context 256", 4, 256),
    "b16": Case("batch 16, context 256", 16, 256),
    "prefill": Case("prefill 256", 1, 256, prefill=True),
    "tiny": Case("tiny model, context 64", 1, 64, tiny=True),
}
TINY_CONFIG = {
    **{"model_type": "llama", "hidden_size": 256, "num_hidden_layers": 4, "intermediate_size": 1024},
    **{"num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 1024, "tie_word_embeddings": True},
    **{"max_position_embeddings": 512, "rms_norm_eps": 1e-5, "rope_theta": 10000.0},
}

Run = Callable[[], Any]


def save_random_llama(config: dict[str, Any], folder: Path) -> None:
    from safetensors.numpy import save_file

    generator = np.random.default_rng(0)
    dim, hidden = config["hidden_size"], config["intermediate_size"]
    keys = dim // config["num_attention_heads"] * config["num_key_value_heads"]
    block = {"input_layernorm": (dim,), "post_attention_layernorm": (dim,), "mlp.down_proj": (dim, hidden)}
    block |= {f"mlp.{name}_proj": (hidden, dim) for name in ("gate", "up")}
    block |= {f"self_attn.{name}_proj": (keys if name in "kv" else dim, dim) for name in "qkvo"}
    shapes = {
        f"layers.{i}.{name}": shape
        for i in range(config["num_hidden_layers"])
        for name, shape in block.items()
    }
    shapes |= {"embed_tokens": (config["vocab_size"], dim), "norm": (dim,)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {
        f"model.{name}.weight": generator.standard_normal(shape, np.float32) / shape[-1] ** 0.5
        + (len(shape) == 1)
        for name, shape in shapes.items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


class Engine:
    """One of our engines, through the calls that the suites time."""

    def __init__(self, tool: str, folder: Path, contexts: list[int]) -> None:
        from steadybench.models.source import inspect_folder

        module = import_module(
            installed(plugin.Engine).working[tool.removesuffix("-bf16")].builder.partition(":")[0]
        )
        dtype = "bfloat16" if tool.endswith("-bf16") else "float32"
        self.engine = module.open_engine(inspect_folder(folder), dtype, contexts, Device())

    def prepare(self, case: Case) -> Run:
        call = (
            self.engine.prefill(case.context)
            if case.prefill
            else self.engine.decode(case.batch_size, case.context)
        )
        return call.run


def limit_reader(threads: int) -> Callable[[], tuple[float, float]]:
    """Bytes read and FLOPs done in a second, by the calibration's native loops."""
    from steadybench.calibration.kernels import Kernels

    kernels = Kernels(threads)
    loops = [
        (kernels.read_case(LIMIT_READ_BYTES, cached=False, details={}), "bytes", 1),
        (kernels.fma_case("float32"), "flops", LIMIT_FMA_CALLS),
    ]

    def read() -> tuple[float, float]:
        bandwidth, flops = (
            case.metrics({}, None, None, None)[unit]
            * calls
            / median(case.timer(None)(calls) for _ in range(3))
            for case, unit, calls in loops
        )
        return bandwidth, flops

    return read


def turn(run: Run) -> float:
    def time_for(duration_s: float) -> float:
        times, begin = [], perf_counter()
        while not times or perf_counter() - begin < duration_s:
            start = perf_counter()
            wait(run())
            times.append(perf_counter() - start)
        return median(times)

    time_for(WARM_S)
    return time_for(TURN_S)


def serve(tool: str, scratch: Path, pipe: Connection) -> None:
    """Answers `prepare` with the first sequence's logits, and `turn` with a reading."""
    threads = int(os.environ["OMP_NUM_THREADS"])
    read_limits = limit_reader(threads) if tool == "limits" else None
    loaded: dict[Path, Any] = {}
    with contextlib.suppress(EOFError):
        while True:
            request, *arguments = pipe.recv()
            if read_limits:
                pipe.send(read_limits())
            elif request == "prepare":
                case, folder, contexts = arguments
                if folder not in loaded and tool.startswith("llama.cpp"):
                    from peer_llama import Llama

                    loaded[folder] = Llama(folder, scratch, threads, flash=tool.endswith("-fa"))
                elif folder not in loaded:
                    loaded[folder] = Engine(tool, folder, contexts)
                run = loaded[folder].prepare(case)
                logits = np.asarray(run())
                pipe.send(logits.reshape(-1, logits.shape[-1])[0].copy())
            else:
                pipe.send(turn(run))
