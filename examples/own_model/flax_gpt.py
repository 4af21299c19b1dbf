"""The same model in Flax. `path` may hold a params.msgpack; else its weights are random."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import serialization

LAYERS, HEADS, DIM, VOCAB, CONTEXT = 4, 4, 256, 4096, 1024


class GPT(nn.Module):
    @nn.compact
    def __call__(self, tokens, start, cache):
        positions, written = start + jnp.arange(tokens.shape[1]), []
        x = nn.Embed(VOCAB, DIM)(tokens) + nn.Embed(CONTEXT, DIM)(positions)
        for layer in cache:
            q, *new = jnp.unstack(nn.DenseGeneral((3, HEADS, DIM // HEADS))(nn.LayerNorm()(x)), axis=2)
            k, v = (jax.lax.dynamic_update_slice_in_dim(layer[i], new[i], start, axis=1) for i in (0, 1))
            y = nn.dot_product_attention(q, k, v, mask=jnp.arange(k.shape[1]) <= positions[:, None])
            x = x + nn.DenseGeneral(DIM, axis=(-2, -1))(y)
            x = x + nn.Dense(DIM)(nn.gelu(nn.Dense(4 * DIM)(nn.LayerNorm()(x))))
            written.append((k, v))
        return nn.Dense(VOCAB, use_bias=False)(nn.LayerNorm()(x[:, -1])), written


def empty_cache(batch, capacity, dtype):
    return [(jnp.zeros((batch, capacity, HEADS, DIM // HEADS), dtype),) * 2] * LAYERS


class Model:
    vocab_size, max_context = VOCAB, CONTEXT

    def __init__(self, params, dtype):
        def prefill(params, tokens, capacity):
            return GPT().apply(params, tokens, 0, empty_cache(len(tokens), capacity, dtype))

        self.params = jax.tree.map(lambda each: jnp.asarray(each, dtype), params)
        self._prefill = jax.jit(prefill, static_argnums=2)
        self._step = jax.jit(GPT().apply, donate_argnums=3)  # so that the cache is written in place

    def prefill(self, tokens, capacity):
        return self._prefill(self.params, tokens, capacity)

    def step(self, tokens, position, cache):
        return self._step(self.params, tokens[:, None], position, cache)


def load(path, dtype, device):  # JAX's default device is already the job's
    if (saved := path / "params.msgpack").exists():
        return Model(serialization.msgpack_restore(saved.read_bytes()), dtype)
    tokens = jnp.zeros((1, 1), int)
    return Model(jax.jit(GPT().init)(jax.random.key(0), tokens, 0, empty_cache(1, 1, "float32")), dtype)
