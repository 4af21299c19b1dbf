"""One block's attention: heads with their own keys (MHA, GQA, differential), or a latent (MLA).

Both return the heads' outputs, [batch, T, heads, value size], and write to the cache.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from steadybench.models.architecture import Architecture
from steadybench.models.decoder.cache import Slot, StepCache, own_slot
from steadybench.models.decoder.layer import Layer, Pass
from steadybench.models.decoder.ops import Heads, Scoring
from steadybench.models.decoder.positions import block_rotation, rotate


def heads_of(layer: Layer, index: int, now: Pass) -> Heads:
    model = layer.model
    norms = (layer.norm("q_norm"), layer.norm("k_norm")) if model.qk_norm else None
    rotation, scoring = block_rotation(model, index, now.tables), Scoring(*_scoring(model, index))
    return Heads(model.n_heads, model.kv_heads, model.head_size, norms, rotation, scoring)


def head_attention(layer: Layer, index: int, hidden: Array, now: Pass) -> Array:
    model, ops = layer.model, layer.ops
    heads, kv_heads = model.n_heads, model.kv_heads
    described = heads_of(layer, index, now)
    rotation = described.rotation
    settings: tuple[Any, ...] = now.position, *_scoring(model, index)

    def project(name: str) -> Array:
        flat = ops.linear(hidden, layer.dense(name), norm=layer.norm("attention_norm"))
        return flat.reshape(now.batch, now.length, -1, model.head_size)

    def attend(queries: Array, keys: Slot, values: Slot) -> Array:
        return ops.attend(rotate(queries, rotation), keys, values, *settings)

    projected = project("qkv")
    if ops.step_heads and isinstance(now.cache, StepCache) and model.differential_lambda is None:
        mixed = ops.step_heads(projected.reshape(now.batch, -1), described, now.cache)
        return mixed.reshape(now.batch, 1, heads, -1)

    queries, keys, values = jnp.split(projected, [heads, heads + kv_heads], axis=2)
    if norms := described.norms:
        queries, keys = norms[0](queries), norms[1](keys)
    entries = [ops.to_cache(rotate(keys, rotation)), ops.to_cache(values)]
    if model.differential_lambda is None:
        return attend(queries, *now.cache.write(entries))

    second_queries, second_keys = jnp.split(project("q2k2"), [heads], axis=2)
    slots = now.cache.write([*entries, ops.to_cache(rotate(second_keys, rotation))])
    q1, k1, q2, k2 = layer.get_variable("params", "lambdas").array
    share = jnp.exp((q1 * k1).sum(-1)) - jnp.exp((q2 * k2).sum(-1)) + model.differential_lambda
    first, second = attend(queries, slots[0], slots[1]), attend(second_queries, slots[2], slots[1])
    return (1 - model.differential_lambda) * layer.norm("diff_norm")(first - share[:, None] * second)


def latent_attention(layer: Layer, index: int, hidden: Array, now: Pass) -> Array:
    model, ops, sizes = layer.model, layer.ops, layer.model.latent
    assert sizes is not None
    rotation = block_rotation(model, index, now.tables)
    settings: tuple[Any, ...] = now.position, *_scoring(model, index)
    source, norm = hidden, layer.norm("attention_norm")
    down = ops.linear(hidden, layer.dense("down"), norm=norm)
    if sizes.query_dim:
        source, down = jnp.split(down, [sizes.query_dim], axis=1)
        norm = layer.norm("q_norm", sizes.norm_eps)
    by_head = (now.batch, now.length, model.n_heads, -1)
    queries = ops.linear(source, layer.dense("up_q"), norm=norm).reshape(by_head)
    latent, positions = jnp.split(down.reshape(now.batch, now.length, 1, -1), [sizes.kv_dim], axis=3)
    latent = layer.norm("kv_norm", sizes.norm_eps)(latent)
    turned = rotate(positions.reshape(now.batch, now.length, -1, sizes.rope_dim), rotation)
    query_position, key_position = turned[:, :, :1], turned[:, :, -1:]
    if sizes.position_per_head:
        queries, unturned = jnp.split(queries, [model.head_size], axis=3)
        query_position = rotate(unturned, rotation)
    (cached,) = now.cache.write([ops.to_cache(_with_position(latent, key_position))])
    up_k, up_v = layer.dense("up_k"), layer.dense("up_v")

    if now.position is None:
        # A prompt expands its keys and values once, which costs less than absorbing for every query.
        keys = ops.product("btc,kcd->btkd", latent[:, :, 0], ops.matrix(up_k))
        values = ops.product("btc,kdc->btkd", latent[:, :, 0], ops.matrix(up_v))
        if sizes.biased:
            keys, values = keys + layer.vector("up_k.offset"), values + up_v.bias
        keys, values = (own_slot(ops.to_cache(x)) for x in (_with_position(keys, key_position), values))
        return ops.attend(_with_position(queries, query_position), keys, values, *settings)

    # The keys' offset shifts all scores of a query alike, so the softmax drops it.
    by_kv_head = (now.batch, model.kv_heads, model.n_heads // model.kv_heads, -1)
    absorbed = ops.per_head(queries.reshape(by_kv_head), up_k).reshape(by_head)
    mixed = ops.attend(_with_position(absorbed, query_position), cached, sizes.kv_dim, *settings)
    return ops.per_head(mixed.reshape(by_kv_head), up_v).reshape(by_head)


def _scoring(model: Architecture, index: int) -> tuple[Any, ...]:
    """A cap is passed only if there is one, since a subclass of `Ops` need not take it."""
    return model.windows[index], model.score_scales[index], *filter(None, [model.score_cap])


def _with_position(heads: Array, position: Array) -> Array:
    """Append to each head its positional vector, or the one that all share."""
    return jnp.concatenate([heads, jnp.broadcast_to(position, (*heads.shape[:3], position.shape[3]))], -1)
