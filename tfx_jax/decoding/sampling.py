"""Greedy decoding and sampling, in one compiled loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from tfx_jax.batch import Batch
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.decoding.constraints import EMPTY, Limits, constrain, new_history
from tfx_jax.protocols import Decoder


class Samples(NamedTuple):
    state: Any
    history: Int[Array, "b total"]  # The prompts, then the new tokens, then EMPTY.
    done: Bool[Array, " b"]
    length: Int[Array, ""]  # Of the new text so far.


def begin(decoder: Decoder, batch: Batch, new_tokens: int) -> tuple[Any, Samples]:
    shared, state = decoder.start(batch, new_tokens)
    done = ~jnp.asarray(batch.sequence.real[:, -1])
    return shared, Samples(state, new_history(batch.sequence, new_tokens), done, jnp.int32(0))


def advance(
    decoder: Decoder,
    cfg: DecodingConfig,
    prompt_length: int,
    shared: Any,
    samples: Samples,
    limits: Limits,
    seeds: UInt32[Array, " b"],
    until: Int[Array, ""],
) -> Samples:
    """Continues until every row has ended or has `until` new tokens. A row's text depends on its own seed alone."""

    def add_token(now: Samples) -> Samples:
        slot = prompt_length + now.length
        logits, state = decoder.step(shared, now.state, jnp.maximum(now.history[:, slot - 1], 0))
        logits = constrain(cfg, logits, now.history, prompt_length, now.length, limits)
        if cfg.temperature:
            logits = keep_likeliest(logits / cfg.temperature, cfg.top_k, cfg.top_p)
            uniform = jax.vmap(lambda seed: jax.random.uniform(jax.random.fold_in(jax.random.key(seed), now.length)))
            tokens = draw(logits, uniform(seeds))
        else:
            tokens = logits.argmax(-1)
        history = now.history.at[:, slot].set(jnp.where(now.done, EMPTY, tokens))
        return Samples(state, history, now.done | limits.ends(tokens, now.length), now.length + 1)

    return jax.lax.while_loop(lambda now: (now.length < until) & ~now.done.all(), add_token, samples)


def keep_likeliest(logits: Float[Array, "b v"], top_k: int | None, top_p: float) -> Float[Array, "b v"]:
    """Top-k (Fan et al. 2018), then the nucleus (Holtzman et al. 2020). Tokens that tie with the last are kept."""
    if top_k is not None and top_k < logits.shape[1]:
        logits = jnp.where(logits >= jax.lax.top_k(logits, top_k)[0][:, -1:], logits, -jnp.inf)
    if top_p < 1:
        probabilities = jax.nn.softmax(logits)
        # Positive floats sort as their bits do, so the cut-off can be built bit by bit, with no sort.
        bits = jax.lax.bitcast_convert_type(probabilities, jnp.int32)

        def try_bit(i: Array, cutoff: Array) -> Array:
            higher = cutoff | (1 << (29 - i))
            enough = jnp.where(bits >= higher, probabilities, 0).sum(-1, keepdims=True) >= top_p
            return jnp.where(enough, higher, cutoff)

        logits = jnp.where(bits >= jax.lax.fori_loop(0, 30, try_bit, jnp.zeros_like(bits[:, :1])), logits, -jnp.inf)
    return logits


def draw(logits: Float[Array, "b v"], uniform: Float[Array, " b"]) -> Int[Array, " b"]:
    """Inverts the cumulative distribution: one random number a row, where the Gumbel trick needs one a token."""
    probabilities = jax.nn.softmax(logits)
    # A parallel sum can rise by a rounding error at a barred token, so those are left out.
    cumulative = jnp.where(probabilities > 0, jnp.cumsum(probabilities, -1), 0)
    return jnp.argmax(cumulative >= (1 - uniform[:, None]) * cumulative.max(-1, keepdims=True), -1)
