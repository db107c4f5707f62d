"""Rules about which token may come next, for every kind of search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from tfx_jax.batch import AnyArray, Sequence
from tfx_jax.decoding.config import DecodingConfig

EMPTY = -1  # A slot of the history that holds no token.


class Limits(NamedTuple):
    """Each row's bounds on new tokens, and the ids that end a text."""

    least: Int[Array, " b"]
    most: Int[Array, " b"]
    stop_ids: Int[AnyArray, " stops"]

    def ends(self, tokens: Int[Array, "b ..."], count: Int[Array, ""]) -> Bool[Array, "b ..."]:
        """Whether each token, as new token number `count` from 0, is the last."""
        most = self.most.reshape(-1, *[1] * (tokens.ndim - 1))
        return (tokens[..., None] == self.stop_ids).any(-1) | (count + 1 >= most)


def new_history(prompts: Sequence, new_tokens: int) -> Int[Array, "b total"]:
    return jnp.pad(jnp.where(prompts.real, prompts.tokens, EMPTY), ((0, 0), (0, new_tokens)), constant_values=EMPTY)


def constrain(
    cfg: DecodingConfig,
    scores: Float[Array, "b v"],
    history: Int[Array, "b total"],
    prompt_length: int,
    count: Int[Array, ""],
    limits: Limits,
) -> Float[Array, "b v"]:
    """The scores for new token number `count`, with barred tokens at -inf."""
    ids = jnp.arange(scores.shape[1])
    if cfg.repetition_penalty != 1:
        penalised = jnp.where(scores < 0, scores * cfg.repetition_penalty, scores / cfg.repetition_penalty)
        scores = jnp.where(_occurs(history, len(ids)), penalised, scores)
    if cfg.no_repeat_ngram:
        # A slot is barred if the n - 1 tokens before it are the n - 1 tokens just written.
        repeats = jnp.ones(history.shape, bool)
        for back in range(1, cfg.no_repeat_ngram):
            before = jnp.pad(history, ((0, 0), (back, 0)), constant_values=EMPTY)
            repeats &= (before[:, :-back] == before[:, prompt_length + count, None]) & (before[:, :-back] != EMPTY)
        scores = jnp.where(_occurs(jnp.where(repeats, history, EMPTY), len(ids)), -jnp.inf, scores)
    if cfg.min_new_tokens:
        scores = jnp.where((count < limits.least)[:, None] & jnp.isin(ids, limits.stop_ids), -jnp.inf, scores)
    for forced, now in ((cfg.forced_first, count == 0), (cfg.forced_last, (count + 1 == limits.most)[:, None])):
        if forced is not None:
            scores = jnp.where(now, jnp.where(ids == forced, 0.0, -jnp.inf), scores)
    return scores


def _occurs(tokens: Int[Array, "b t"], size: int) -> Bool[Array, "b v"]:
    rows = jnp.arange(len(tokens))[:, None]
    return jnp.zeros((len(tokens), size + 1), bool).at[rows, tokens].set(True)[:, :size]  # EMPTY lands in the last.
