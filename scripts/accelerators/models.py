"""The models to compile: the demos, and the published sizes of real ones."""

import json
from pathlib import Path

from steadybench.models.checkpoint import open_source
from steadybench.models.search import demo_folder
from steadybench.plugin.kinds import Source

DEMOS = ("mha", "gqa", "mla", "moe")
_SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "num_hidden_layers",
    "vocab_size",
)


def _config(family: str, *sizes: int, **rest: object) -> dict[str, object]:
    return {
        "model_type": family,
        "max_position_embeddings": 8192,
        **dict(zip(_SIZES, sizes, strict=True)),
        **rest,
    }


# Two blocks show what many would, and leave room for training on the smaller cards.
CONFIGS = {
    "Llama-8B": _config("llama", 4096, 14336, 32, 8, 32, 128256),
    "Llama-8B/2": _config("llama", 4096, 14336, 32, 8, 2, 128256),
    "SmolLM2-135M/2": _config("llama", 576, 1536, 9, 3, 2, 49152, tie_word_embeddings=True),
    "Gemma2-2B/2": _config("gemma2", 2304, 9216, 8, 4, 2, 256000, head_dim=256, sliding_window=2048),
    "Qwen3-30B-A3B/2": _config(
        "qwen3_moe",
        *(2048, 6144, 32, 4, 2, 151936),
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=True,
    ),
}


def source(name: str, scratch: Path) -> Source:
    if name in DEMOS:
        return open_source(demo_folder() / name)
    (folder := scratch / name).mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name]))
    return open_source(folder, random_weights=True)
