"""DantinoX run folders: the old layout (to 0.3.15) and the new one (from 0.4.0)."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.models.architecture import Architecture, Shape, is_matrix, weight_shapes
from steadybench.models.readers import dantinox_config
from steadybench.models.readers.lost_head import replay_head
from steadybench.models.readers.msgpack_index import index_msgpack
from steadybench.models.readers.options import Options
from steadybench.models.readers.stored import (
    Fill,
    StoredArray,
    StoredModel,
    joined,
    reshaped,
    stacked,
    transposed,
)

# Our name of a module, and its path in the old and the new layout.
_PATHS = {
    "embed": ("wte", "embed"),
    "positions": ("wpe", "wpe"),
    "final_norm": ("ln_f", "norm_f"),
    "head": ("lm_head", "head"),
    "attention_norm": ("ln1", "norm1"),
    "mlp_norm": ("ln2", "norm2"),
    "mlp.up": ("mlp/up_proj", "ffn/up_proj"),
    "mlp.down": ("mlp/down_proj", "ffn/down_proj"),
    "router": ("moe/router", "ffn/router"),
    "experts.up": ("moe/experts", "ffn/experts"),
    "experts.down": ("moe/experts", "ffn/experts"),
    "to_latent": ("", "ffn/down_proj"),
    "from_latent": ("", "ffn/up_proj"),
}
_ATTENTION_NAMES = {"out": "o_proj", "gate": "W", "q_norm": "norm_q", "kv_norm": "norm_kv"}
# The old layout stores these attention modules whether or not the config uses them.
_ALWAYS_STORED = {"qkv", "W", "down_q", "up_q", "down_kv", "up_k", "up_v"}
_PARAMETERS = {"kernel", "bias", "scale", "embedding"}


def architecture(path: Path, values: dict[str, Any]) -> Architecture:
    return dantinox_config.untrained_architecture(dantinox_config.run_options(path, values))


def read(path: Path, values: dict[str, Any], weight_files: Sequence[Path]) -> StoredModel:
    config = dantinox_config.run_options(path, values)
    return _Run(config, weight_files[0]).stored_model()


class _Run:
    def __init__(self, config: Options, weights_path: Path) -> None:
        self.config = config
        self.path = weights_path
        self.arrays = index_msgpack(weights_path)
        self.unused = set(self.arrays)
        self.notes = dantinox_config.config_notes(config)
        self.unfaithful: str | None = None
        self.new_layout = "embed/embedding" in self.arrays
        if not self.new_layout and "wte/embedding" not in self.arrays:
            if any(name.startswith(("time_proj/", "unembed/")) for name in self.arrays):
                raise dantinox_config.not_autoregressive(weights_path, "flow matching")
            raise BenchmarkError(
                f"{weights_path}: it has neither `embed` nor `wte`, so these are not the weights "
                "of a DantinoX transformer. Move the folder out of the checkpoints."
            )
        self.model = self._architecture()

    def stored_model(self) -> StoredModel:
        shapes = weight_shapes(self.model)
        fills = {name: self._fill(name, shape) for name, shape in shapes.items()}
        self._review_unused()
        return StoredModel(self.model, fills, tuple(dict.fromkeys(self.notes)), self.unfaithful)

    def _architecture(self) -> Architecture:
        heads, size = dantinox_config.head_sizes(self.config)
        if dantinox_config.uses_latent_attention(self.config, self.new_layout):
            kv_heads = self._matrix_shape(self._kernel("blocks/0/attention/up_k"))[1] // size
        else:
            width = self._matrix_shape(self._kernel("blocks/0/attention/qkv"))[1]
            kv_heads = (width // size - heads) // 2
        if kv_heads < 1 or heads % kv_heads:
            self.config.fail(
                f"{heads} heads of size {size} do not fit the attention weights in "
                f"{self.path.name}. Restore the config that they were trained with."
            )
        model = dantinox_config.architecture(
            self.config,
            new_layout=self.new_layout,
            vocab_size=self._matrix_shape(f"{self._module('embed')}/embedding")[0],
            kv_heads=kv_heads,
        )
        has_head = f"{self._module('head')}/bias" in self.arrays
        return dataclasses.replace(model, tied_head=model.tied_head and not has_head)

    def _module(self, module: str) -> str:
        if module in _PATHS:
            return _PATHS[module][self.new_layout]
        return f"attention/{_ATTENTION_NAMES.get(module, module)}"

    def _kernel(self, linear: str) -> str:
        adapted = f"{linear}/base/kernel"
        return adapted if adapted in self.arrays else f"{linear}/kernel"

    def _find(self, name: str) -> StoredArray:
        if name not in self.arrays:
            raise BenchmarkError(
                f"{self.path}: {name} is missing, though {self.config.path.name} needs it. "
                "Restore the config that these weights were trained with."
            )
        return self.arrays[name]

    def _matrix_shape(self, name: str) -> Shape:
        shape = self._find(name).shape
        if len(shape) != 2 or 0 in shape:
            raise BenchmarkError(f"{self.path}: {name} is not a matrix. Save the file again.")
        return shape

    def _take(self, name: str, shape: Shape) -> StoredArray:
        self.unused.discard(name)
        return self._find(name).expect(shape)

    def _fill(self, name: str, shape: Shape) -> Fill:
        prefix = ""
        if name.startswith("blocks."):
            _, index, name = name.split(".", 2)
            prefix = f"blocks/{index}/"
        if name == "lambdas":
            vectors = [f"{prefix}attention/lambda_{part}" for part in ("q1", "k1", "q2", "k2")]
            return stacked([reshaped(self._take(vector, shape[1:])) for vector in vectors])
        module, _, part = name.rpartition(".")
        path = prefix + self._module(module)
        if module in ("embed", "positions"):
            return reshaped(self._take(f"{path}/embedding", shape))
        if name == "head.weight" and self._head_is_lost():
            return self._lost_head(shape)
        if name == "up_k.weight":
            return self._key_projection(path, shape)
        if module == "down" and (latent := self.model.latent):
            sizes = {"down_q": latent.query_dim or 0, "down_kv": latent.kv_dim}
            sizes |= {"q_pe": latent.rope_dim, "k_pe": latent.rope_dim}
            return joined(
                [
                    (size, self._part(f"{prefix}attention/{linear}", name, (size, *shape[1:])))
                    for linear, size in sizes.items()
                ]
            )
        if module.startswith("experts."):
            lettered = any(key.startswith(f"{path}/e0/") for key in self.arrays)
            linear = f"{module.removeprefix('experts.')}_proj"
            experts = [f"{path}/{'e' * lettered}{index}/{linear}" for index in range(shape[0])]
            return stacked([self._part(expert, name, shape[1:]) for expert in experts])
        if part == "scale":
            return reshaped(self._take(f"{path}/scale", shape))
        return self._part(path, name, shape)

    def _part(self, path: str, name: str, shape: Shape) -> Fill:
        """The matrix or the bias of the module at `path`, whichever our `name` asks for."""
        if not is_matrix(name):
            return reshaped(self._take(f"{path}/bias", (math.prod(shape),)))
        kernel = self._take(self._kernel(path), (shape[-1], math.prod(shape[:-1])))
        if f"{path}/base/kernel" not in self.arrays:
            return transposed(kernel)
        if f"{path}/lora_A" not in self.arrays and f"{path}/lora_B" not in self.arrays:
            self.notes.append(
                "the LoRA adapters were not saved, so the fine-tuning is lost: the base weights run alone"
            )
            return transposed(kernel)
        return self._merged_adapter(path, kernel)

    def _merged_adapter(self, path: str, kernel: StoredArray) -> Fill:
        rank = self.config.integer("lora_rank", 8)
        scale = self.config.number("lora_alpha", 16.0) / rank
        into_rank = self._take(f"{path}/lora_A", (kernel.shape[0], rank))
        from_rank = self._take(f"{path}/lora_B", (rank, kernel.shape[1]))

        def fill(target: np.ndarray) -> None:
            columns = target.reshape(kernel.shape[::-1]).T
            left, right = scale * into_rank.read(), from_rank.read()
            for first, rows in kernel.row_blocks():
                span = slice(first, first + len(rows))
                columns[span] = rows.astype(np.float32) + left[span] @ right

        return fill

    def _key_projection(self, path: str, shape: Shape) -> Fill:
        heads, width, size = shape
        kernel = self._take(f"{path}/kernel", (width, heads * size))

        def fill(target: np.ndarray) -> None:
            target[...] = kernel.read().reshape(width, heads, size).swapaxes(0, 1)

        return fill

    def _head_is_lost(self) -> bool:
        return "lm_head/bias" in self.arrays and "lm_head/kernel" not in self.arrays

    def _lost_head(self, shape: Shape) -> Fill:
        embedding = self._take("wte/embedding", shape)
        seed = self.config.integer("seed", 42, least=-(1 << 31), most=(1 << 32) - 1)
        if fill := replay_head(self.model, seed, embedding):
            self.notes.append(f"the tied head was not saved, and was rebuilt from seed {seed}")
            return fill
        self.unfaithful = f"the tied head was not saved, and seed {seed} does not rebuild it"
        self.notes.append(f"{self.unfaithful}: the times hold, but the logits are not the trained model's")
        return reshaped(embedding)

    def _review_unused(self) -> None:
        """Weights without a place in the model suggest that the config is another run's."""
        left = []
        for name in sorted(self.unused):
            keys = name.split("/")
            if name.startswith(f"blocks/{self.model.num_blocks}/"):
                self.config.fail(
                    f"`num_blocks` is {self.model.num_blocks}, but {self.path.name} has more. "
                    "Restore the config that the weights were trained with."
                )
            if name == f"{self._module('final_norm')}/bias":
                self.config.fail(
                    f"it asks for RMSNorm, but {self.path.name} has LayerNorm weights. "
                    "Restore the config that they were trained with."
                )
            expected = not self.new_layout and not _ALWAYS_STORED.isdisjoint(keys)
            if keys[-1] in _PARAMETERS and not expected:
                left.append(name)
        if left:
            self.notes.append(
                f"{len(left)} stored weights, such as {left[0]}, are not used under this config"
            )
