"""The decoder. Every checkpoint format and the engines `xla` and `native` run this one model."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from steadybench.models.decoder.attention import head_attention, latent_attention
from steadybench.models.decoder.cache import PromptCache, StepCache, slot_groups
from steadybench.models.decoder.layer import Layer, Pass

Cache = list[Array]


class Block(Layer):
    def __call__(self, index: int, hidden: Array, now: Pass) -> Array:
        """`hidden` is [batch * T, dim]."""
        model, ops = self.model, self.ops
        attention = latent_attention if model.latent else head_attention
        heads = attention(self, index, hidden, now).reshape(len(hidden), -1)
        if model.output_gate:
            heads *= ops.linear(
                hidden, self.dense("gate"), norm=self.norm("attention_norm"), activation="sigmoid"
            )
        hidden = ops.linear(heads, self.dense("out"), residual=hidden)
        if model.experts:
            return hidden + self._mixture(self.norm("mlp_norm")(hidden))
        wide = ops.linear(
            hidden, self.dense("mlp.up"), norm=self.norm("mlp_norm"), activation=model.activation
        )
        return ops.linear(wide, self.dense("mlp.down"), residual=hidden)

    @nn.nowrap
    def _mixture(self, x: Array) -> Array:
        ops, experts = self.ops, self.model.experts
        assert experts is not None
        # A softmax over the chosen alone equals the full one, rescaled over the chosen.
        scores, chosen = lax.top_k(ops.linear(x, self.dense("router")), experts.chosen)
        if experts.latent_dim:
            x = ops.linear(x, self.dense("to_latent"))
        each = ops.experts(
            x, chosen, self.dense("experts.up"), self.dense("experts.down"), self.model.activation
        )
        mixed = (jax.nn.softmax(scores)[:, :, None] * each).sum(1)
        return ops.linear(mixed, self.dense("from_latent")) if experts.latent_dim else mixed


class Decoder(Layer):
    def prefill(self, tokens: Array, wanted: Array, tables: dict[str, Array]) -> tuple[Array, Cache]:
        """Logits [batch, len(wanted), vocabulary] at the wanted positions of tokens [batch, T], and the cache."""
        batch, length = tokens.shape
        cache = PromptCache()
        hidden = self._blocks(tokens, Pass(batch, length, None, tables, cache))
        hidden = hidden.reshape(batch, length, -1)[:, wanted].reshape(-1, self.model.dim)
        return self._logits(hidden).reshape(batch, len(wanted), -1), cache.arrays

    def hidden(self, tokens: Array, tables: dict[str, Array]) -> Array:
        """[T, dim] for tokens [T]: what `head` takes, so that a text's logits need not be held at once."""
        return self._blocks(tokens[None], Pass(1, len(tokens), None, tables, PromptCache()))

    def head(self, hidden: Array) -> Array:
        return self._logits(hidden)

    def step(
        self, tokens: Array, position: Array, tables: dict[str, Array], arrays: Cache
    ) -> tuple[Array, Cache]:
        """Logits [batch, vocabulary] for tokens [batch] at `position`, which is written to the cache."""
        rows = {name: lax.dynamic_slice_in_dim(table, position, 1) for name, table in tables.items()}
        cache = StepCache(arrays, slot_groups(self.model, self.ops.most_cache_arrays), position)
        hidden = self._blocks(tokens[:, None], Pass(len(tokens), 1, position, rows, cache))
        return self._logits(hidden), cache.arrays

    @nn.compact
    def _blocks(self, tokens: Array, now: Pass) -> Array:
        model, ops = self.model, self.ops
        hidden = ops.lookup(self.dense("embed"), tokens.reshape(-1)).reshape(*tokens.shape, -1)
        if model.added_positions == "learned":
            positions = jnp.arange(now.length) if now.position is None else now.position[None]
            hidden += ops.lookup(self.dense("positions"), positions)
        elif model.added_positions == "sinusoid":
            hidden += now.tables["sinusoid"]
        hidden = hidden.reshape(-1, model.dim)
        # Unrolled: under `lax.scan`, XLA copies the cache.
        for index in range(model.num_blocks):
            hidden = Block(model, ops, name=f"blocks.{index}")(index, hidden, now)
        return hidden

    @nn.nowrap
    def _logits(self, hidden: Array) -> Array:
        head = self.dense("embed" if self.model.tied_head else "head")
        return self.ops.linear(hidden, head, norm=self.norm("final_norm"))
