"""DantinoX runs of any option mix, and their logits by a plain float64 reading of the format."""

import shutil
from pathlib import Path

import jax
import msgpack
import numpy as np
import yaml

FIXTURES = Path(__file__).parents[1] / "fixtures" / "runs"
RUNNABLE = sorted(path.parent.name for path in FIXTURES.glob("*/expected.npz"))
BASE = {
    **{
        "dim": 24,
        "n_heads": 4,
        "head_size": 6,
        "kv_heads": 4,
        "num_blocks": 2,
        "max_context": 40,
        "vocab_size": 37,
    },
    **{"mla": False, "down_dim_q": 7, "down_dim_kv": 9, "rope_dim": 4, "rope_scale_factor": 1.0},
    **{"use_rotary_pos": True, "absolute_pos": False, "trainable_pos": False, "no_sink": False},
    **{"sliding_window": False, "context_window": 3, "differential": False, "lambda_init": 0.6},
    **{
        "norm_type": "rmsnorm",
        "use_swiglu": True,
        "activation": "gelu",
        "expansion": 2,
        "weight_tying": True,
    },
    **{"use_moe": False, "n_experts": 5, "top_k_mlp": 2, "moe_latent": False, "moe_latent_dim": 11},
    **{"use_lora": False, "lora_rank": 2, "lora_alpha": 3.0, "lora_targets": "attention"},
}
OLD_NAMES = {"embed": "wte", "norm_f": "ln_f", "head": "lm_head", "norm1": "ln1", "norm2": "ln2"}


def copy_run(name, target):
    return Path(shutil.copytree(FIXTURES / name, target))


def pack(tree):
    def extension(array):
        return msgpack.ExtType(1, msgpack.packb([array.shape, array.dtype.name, array.tobytes()]))

    return msgpack.packb(tree, default=extension)


class MadeRun:
    def __init__(self, old=False, **options):
        self.old, self.config = old, BASE | options
        self.__dict__.update(self.config)
        self.rng = np.random.default_rng(5)
        self.differential &= not (old or self.mla)
        self.moe_latent &= not old
        self.rotary = self.use_rotary_pos and (old or not (self.absolute_pos or self.trainable_pos))
        self.tree = {
            "embed": {"embedding": self.random(self.vocab_size, self.dim)},
            "norm_f": self.new_norm(self.dim),
            "blocks": {index: self.new_block() for index in range(self.num_blocks)},
        }
        if self.trainable_pos:
            self.tree["wpe"] = {"embedding": self.random(self.max_context, self.dim)}
        if not self.weight_tying:
            self.tree["head"] = self.new_linear(self.dim, self.vocab_size)

    def save(self, folder, rewrite=lambda tree: tree):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.yaml").write_text(yaml.safe_dump(self.config))
        tree = self.in_old_layout(self.tree) if self.old else self.tree
        (folder / "model_weights.msgpack").write_bytes(pack(rewrite(tree)))
        return folder

    def in_old_layout(self, node):
        if not isinstance(node, dict):
            return node
        names = (
            OLD_NAMES
            | {"ffn": "moe" if self.use_moe else "mlp"}
            | {f"e{i}": i for i in range(self.n_experts)}
        )
        return {names.get(key, key): self.in_old_layout(child) for key, child in node.items()}

    def random(self, *shape):
        return (self.rng.standard_normal(shape) * 0.25).astype(np.float32)

    def new_norm(self, width, kind=None):
        bias = {"bias": self.random(width)} if (kind or self.norm_type) == "layernorm" else {}
        return {"scale": 1 + self.random(width)} | bias

    def new_linear(self, inputs, outputs, bias=True, target=None):
        kernel = {"kernel": self.random(inputs, outputs)}
        if self.use_lora and target and self.lora_targets in (target, "all"):
            rank = self.lora_rank
            return {"base": kernel, "lora_A": self.random(inputs, rank), "lora_B": self.random(rank, outputs)}
        return kernel | ({"bias": self.random(outputs)} if bias else {})

    def new_mlp(self, width):
        hidden = self.expansion * self.dim
        up = self.new_linear(width, hidden * (1 + self.use_swiglu), target="mlp")
        return {"up_proj": up, "down_proj": self.new_linear(hidden, width, target="mlp")}

    def new_block(self):
        dim, keys, linear = self.dim, self.kv_heads * self.head_size, self.new_linear
        attention = {"o_proj": linear(dim, dim, target="attention")}
        if self.no_sink or self.old:
            attention["W"] = linear(dim, dim)
        if self.old or not self.mla:
            attention["qkv"] = linear(dim, dim + 2 * keys, False, "attention")
        if self.mla:
            queries, latent = self.down_dim_q, self.down_dim_kv
            attention |= {
                "down_q": linear(dim, queries),
                "up_q": linear(queries, dim),
                "down_kv": linear(dim, latent),
            }
            attention |= {name: linear(latent, keys) for name in ("up_k", "up_v")}
            attention |= {name: linear(dim, self.rope_dim) for name in ("q_pe", "k_pe")}
            attention |= {
                "norm_q": self.new_norm(queries, "layernorm"),
                "norm_kv": self.new_norm(latent, "layernorm"),
            }
        if self.differential:
            attention["q2k2"] = linear(dim, dim + keys, False, "attention")
            attention["diff_norm"] = self.new_norm(self.head_size, "rmsnorm")
            attention |= {
                f"lambda_{n}": self.random(self.n_heads, self.head_size) for n in ("q1", "k1", "q2", "k2")
            }
        ffn = self.new_mlp(dim)
        if self.use_moe:
            width = self.moe_latent_dim if self.moe_latent else dim
            ffn = {"down_proj": linear(dim, width), "up_proj": linear(width, dim)} if self.moe_latent else {}
            ffn["router"] = linear(dim, self.n_experts, False)
            ffn["experts"] = {f"e{index}": self.new_mlp(width) for index in range(self.n_experts)}
        return {"norm1": self.new_norm(dim), "norm2": self.new_norm(dim), "attention": attention, "ffn": ffn}

    def linear(self, weights, x):
        if "base" in weights:
            adapted = x @ weights["lora_A"] @ weights["lora_B"] * self.lora_alpha / self.lora_rank
            return x @ weights["base"]["kernel"] + adapted
        return x @ weights["kernel"] + weights.get("bias", 0)

    def norm(self, weights, x):
        x = x - x.mean(-1, keepdims=True) * ("bias" in weights)
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weights["scale"] + weights.get("bias", 0)

    def turn(self, x):
        """x is [T, heads, width]."""
        if not self.rotary:
            return x
        rates = (10000 * self.rope_scale_factor) ** (-np.arange(0, x.shape[-1], 2) / x.shape[-1])
        turned = (x[..., ::2] + 1j * x[..., 1::2]) * np.exp(1j * np.arange(len(x))[:, None, None] * rates)
        return np.stack([turned.real, turned.imag], -1).reshape(x.shape)

    def mix(self, queries, keys, values, extra_scores=0, extra_width=0):
        keys, values = (np.repeat(x, self.n_heads // self.kv_heads, axis=1) for x in (keys, values))
        scores = (np.einsum("thd,shd->hts", queries, keys) + extra_scores) / np.sqrt(
            self.head_size + extra_width
        )
        back = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
        weights = np.exp(scores) * (back >= 0) * ((back <= self.context_window) | (not self.sliding_window))
        return np.einsum("hts,shd->thd", weights / weights.sum(-1, keepdims=True), values)

    def attention(self, weights, x):
        def heads(name, inputs, width=self.head_size):
            return self.linear(weights[name], inputs).reshape(len(x), -1, width)

        if self.mla:
            latent = self.norm(weights["norm_kv"], self.linear(weights["down_kv"], x))
            queries = heads("up_q", self.norm(weights["norm_q"], self.linear(weights["down_q"], x)))
            a, b = (self.turn(heads(name, x, self.rope_dim))[:, 0] for name in ("q_pe", "k_pe"))
            y = self.mix(queries, heads("up_k", latent), heads("up_v", latent), a @ b.T, self.rope_dim)
        else:
            queries, keys, values = np.split(heads("qkv", x), [self.n_heads, self.n_heads + self.kv_heads], 1)
            y = self.mix(self.turn(queries), self.turn(keys), values)
        if self.differential:
            second = self.mix(*np.split(self.turn(heads("q2k2", x)), [self.n_heads], 1), values)
            one, two = (np.exp((weights[f"lambda_q{i}"] * weights[f"lambda_k{i}"]).sum(-1)) for i in "12")
            share = (one - two + self.lambda_init)[:, None]
            y = (1 - self.lambda_init) * self.norm(weights["diff_norm"], y - share * second)
        y = y.reshape(x.shape)
        return self.linear(
            weights["o_proj"], y / (1 + np.exp(-self.linear(weights["W"], x))) if self.no_sink else y
        )

    def mlp(self, weights, x):
        wide = self.linear(weights["up_proj"], x)
        if self.use_swiglu:
            gate, value = np.split(wide, 2, -1)
            return self.linear(weights["down_proj"], gate / (1 + np.exp(-gate)) * value)
        function = getattr(jax.nn, self.activation.lower(), jax.nn.gelu)
        return self.linear(weights["down_proj"], np.asarray(function(wide), np.float64))

    def mixture(self, weights, x):
        shares = np.exp(self.linear(weights["router"], x))
        shares *= shares >= np.sort(shares)[:, [-self.top_k_mlp]]
        shares /= shares.sum(-1, keepdims=True)
        x = self.linear(weights["down_proj"], x) if self.moe_latent else x
        y = sum(
            shares[:, [index]] * self.mlp(expert, x)
            for index, expert in enumerate(weights["experts"].values())
        )
        return self.linear(weights["up_proj"], y) if self.moe_latent else y

    def logits(self, tokens):
        embedding = self.tree["embed"]["embedding"].astype(np.float64)
        hidden = embedding[tokens]
        if self.trainable_pos:
            hidden += self.tree["wpe"]["embedding"][: len(tokens)]
        elif self.absolute_pos:
            angles = np.arange(len(tokens))[:, None] / 10000 ** (np.arange(self.dim) // 2 * 2 / self.dim)
            hidden += np.where(np.arange(self.dim) % 2, np.cos(angles), np.sin(angles))
        for block in self.tree["blocks"].values():
            hidden += self.attention(block["attention"], self.norm(block["norm1"], hidden))
            hidden += (self.mixture if self.use_moe else self.mlp)(
                block["ffn"], self.norm(block["norm2"], hidden)
            )
        hidden = self.norm(self.tree["norm_f"], hidden)
        return hidden @ embedding.T if self.weight_tying else self.linear(self.tree["head"], hidden)
