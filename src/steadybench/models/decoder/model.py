"""The decoder. Every checkpoint format and the engines `xla` and `native` run this one model."""

from __future__ import annotations

import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax, named_scope

from steadybench.models.architecture import ROUTER_CORRECTION, Experts
from steadybench.models.decoder import scopes
from steadybench.models.decoder.attention import head_attention, heads_of, latent_attention
from steadybench.models.decoder.cache import PromptCache, StepCache, slot_groups
from steadybench.models.decoder.layer import Layer, Pass
from steadybench.models.decoder.ops import PlainBlock

Cache = list[Array]


class Block(Layer):
    def __call__(self, index: int, hidden: Array, now: Pass) -> Array:
        """`hidden` is [batch * T, dim]."""
        step_block = self.ops.step_block
        if step_block and isinstance(now.cache, StepCache) and (plain := self._as_plain(index, now)):
            with named_scope(scopes.WHOLE_BLOCK):
                return step_block(hidden, plain, now.cache)
        with named_scope(scopes.ATTENTION):
            hidden = self._attended(index, hidden, now)
        with named_scope(scopes.FEED_FORWARD):
            return self._fed_forward(index, hidden)

    @nn.nowrap
    def _attended(self, index: int, hidden: Array, now: Pass) -> Array:
        attention = latent_attention if self.model.latent else head_attention
        heads = attention(self, index, hidden, now).reshape(len(hidden), -1)
        if self.model.output_gate:
            heads *= self.ops.linear(
                hidden, self.dense("gate"), norm=self.norm("attention_norm"), activation="sigmoid"
            )
        return self._added(hidden, heads, "out", "attention_output_norm")

    @nn.nowrap
    def _fed_forward(self, index: int, hidden: Array) -> Array:
        model, ops = self.model, self.ops
        experts, norm = model.experts_in(index), self.norm("mlp_norm")
        total = hidden + self._mixture(norm(hidden), experts) if experts else hidden
        if experts and not experts.shared_dim:
            return total
        wide = ops.linear(hidden, self.dense("mlp.up"), norm=norm, activation=model.activation)
        return self._added(total, wide, "mlp.down", "mlp_output_norm")

    @nn.nowrap
    def _as_plain(self, index: int, now: Pass) -> PlainBlock | None:
        model = self.model
        extras = model.latent, model.experts_in(index), model.output_gate, model.output_norms
        if (
            any(extras)
            or model.differential_lambda is not None
            or model.activation not in self.ops.block_activations
        ):
            return None
        attention = (
            self.norm("attention_norm"),
            self.dense("qkv"),
            heads_of(self, index, now),
            self.dense("out"),
        )
        return PlainBlock(
            *attention, self.norm("mlp_norm"), self.dense("mlp.up"), model.activation, self.dense("mlp.down")
        )

    @nn.nowrap
    def _added(self, hidden: Array, x: Array, dense: str, norm: str) -> Array:
        if self.model.output_norms:
            return hidden + self.norm(norm)(self.ops.linear(x, self.dense(dense)))
        return self.ops.linear(x, self.dense(dense), residual=hidden)

    @nn.nowrap
    def _mixture(self, x: Array, experts: Experts) -> Array:
        ops = self.ops
        scores = ops.linear(x, self.dense("router"))
        shares, chosen = ops.route(experts, scores, self.vector(ROUTER_CORRECTION))
        if experts.latent_dim:
            x = ops.linear(x, self.dense("to_latent"))
        each = ops.experts(
            x, chosen, self.dense("experts.up"), self.dense("experts.down"), self.model.activation
        )
        mixed = (shares[:, :, None] * each).sum(1)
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
        if model.embedding_scale != 1:
            hidden *= model.embedding_scale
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
        with named_scope(scopes.HEAD):
            logits = self.ops.linear(hidden, head, norm=self.norm("final_norm"))
            return cap * jnp.tanh(logits / cap) if (cap := self.model.logit_cap) else logits
