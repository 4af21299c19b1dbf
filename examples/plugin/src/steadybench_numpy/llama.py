"""A Llama decoder with a KV cache, for Hugging Face checkpoints."""

import ml_dtypes  # noqa: F401 (lets NumPy read bfloat16)
import numpy as np
from safetensors.numpy import load_file

from steadybench.plugin import Call, Unsupported, engine_builder
from steadybench.plugin import logits as checks

IMPLEMENTED = {"model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False}
IMPLEMENTED |= {"rope_type": "default", "type": "default", "partial_rotary_factor": 1}
IMPLEMENTED |= {"quantization_config": None}
TOLERANCE = checks.tolerance("float32", has_experts=False)


class Llama:
    framework = None  # NumPy's results need no waiting for

    def __init__(self, source, dtype, contexts, device):
        config = source.config
        config = config | (config.get("rope_scaling") or config.get("rope_parameters") or {})
        for key, value in IMPLEMENTED.items():
            if config.get(key, value) != value:
                raise Unsupported(f"the engine numpy does not implement `{key}: {config[key]}`")
        if dtype != "float32" or not source.weight_files:
            raise Unsupported("the engine numpy runs only stored weights, in float32")
        stored = (item for file in source.weight_files for item in load_file(file).items())
        self.weights = {name.removeprefix("model."): array.astype(dtype) for name, array in stored}
        self.embedding = self.weights["embed_tokens.weight"]
        self.head = self.embedding if config.get("tie_word_embeddings") else self.weights["lm_head.weight"]
        self.layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
        self.kv_heads = config.get("num_key_value_heads") or heads
        self.size = config.get("head_dim") or config["hidden_size"] // heads
        self.frequencies = config.get("rope_theta", 1e4) ** (-np.arange(0, self.size, 2) / self.size)
        self.epsilon = config.get("rms_norm_eps", 1e-6)
        self.max_context = config.get("max_position_embeddings", 2048)

    def norm(self, x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + self.epsilon) * self.weights[f"{name}.weight"]

    def linear(self, x, name):
        return x @ self.weights[f"{name}_proj.weight"].T

    def empty_cache(self, batch_size, context):
        return np.zeros((self.layers, 2, batch_size, self.kv_heads, 1, context, self.size), np.float32)

    def forward(self, tokens, cache, start=0):
        """The logits after `tokens` [batch, length], which are written to the cache from position `start`."""
        (batch_size, length), end = tokens.shape, start + tokens.shape[1]
        angles = np.tile(np.outer(np.arange(start, end), self.frequencies), 2)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        sin[:, : self.size // 2] *= -1
        mask = np.triu(np.full((length, end), -np.inf, np.float32), start + 1)
        x = self.embedding[tokens.ravel()]
        for index, (keys, values) in enumerate(cache[..., :end, :]):
            layer, split = f"layers.{index}", (batch_size, length, self.kv_heads, -1, self.size)
            h = self.norm(x, f"{layer}.input_layernorm")
            q, k, v = (self.linear(h, f"{layer}.self_attn.{name}").reshape(split) for name in "qkv")
            q, k, v = (np.moveaxis(part, 1, 3) for part in (q, k, v))  # [batch, kv head, group, token, size]
            q, k = (part * cos + np.roll(part, self.size // 2, -1) * sin for part in (q, k))
            keys[..., start:, :], values[..., start:, :] = k, v
            scores = q @ keys.mT * self.size**-0.5 + mask
            shares = np.exp(scores - scores.max(-1, keepdims=True))
            mixed = np.moveaxis(shares @ values / shares.sum(-1, keepdims=True), 3, 1)
            x = x + self.linear(mixed.reshape(len(x), -1), f"{layer}.self_attn.o")
            h = self.norm(x, f"{layer}.post_attention_layernorm")
            gate, up = self.linear(h, f"{layer}.mlp.gate"), self.linear(h, f"{layer}.mlp.up")
            x = x + self.linear(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{layer}.mlp.down")  # SiLU
        return self.norm(x[length - 1 :: length], "norm") @ self.head.T

    def prefill(self, length):
        tokens, cache = checks.prompt(len(self.head), length)[None], self.empty_cache(1, length)

        def check(logits):
            stepped = self.forward(tokens[:, -1:], cache, length - 1)
            checks.require_agreement(logits, stepped, TOLERANCE, "the prefill disagrees with a decode step")

        return Call(lambda: self.forward(tokens, cache), check, {"tokens": length})

    def decode(self, batch_size, context):
        cache = self.empty_cache(1, context)
        expected = self.forward(checks.prompt(len(self.head), context)[None], cache)
        cache[..., -1, :] = 0  # the step must write this itself
        cache = cache.repeat(batch_size, axis=2)
        tokens = checks.step_tokens(len(self.head), batch_size, context)[:, None]
        return Call(
            run=lambda: self.forward(tokens, cache, context - 1),
            check=lambda logits: checks.require_step_agreement(logits, expected, TOLERANCE),
            work={"tokens": batch_size},
            details={"kv_cache_mb": cache.nbytes / 1e6},
        )

    def validate(self):
        call = self.decode(1, min(checks.LOAD_CHECK_TOKENS, self.max_context))
        call.check(call.run())
        return {"params_m": sum(weight.size for weight in self.weights.values()) / 1e6}


build = engine_builder(Llama)
