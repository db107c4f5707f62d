"""Batched beam search in one compiled loop. Shapes: each of b prompts has k beams."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from tfx_jax.batch import Batch
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.decoding.constraints import Limits, constrain, new_history
from tfx_jax.protocols import Decoder


class Beams(NamedTuple):
    history: Int[Array, "b k total"]
    scores: Float[Array, "b k"]  # Best first; -inf marks a place that is not taken.


class Search(NamedTuple):
    state: Any
    open: Beams  # Scored by log-probability.
    finished: Beams  # Scored with the length penalty.
    done: Bool[Array, " b"]
    length: Int[Array, ""]  # Of the new text so far.


def beam_search(
    decoder: Decoder, cfg: DecodingConfig, batch: Batch, new_tokens: int, limits: Limits
) -> Int[Array, "b total"]:
    """Each prompt followed by its best finished continuation."""
    (rows, prompt_length), width = batch.sequence.tokens.shape, cfg.beams
    beam_limits = limits._replace(least=limits.least.repeat(width), most=limits.most.repeat(width))
    shared, state = decoder.start(batch, new_tokens)

    def extend(now: Search) -> Search:
        slot, history = prompt_length + now.length, now.open.history.reshape(rows * width, -1)
        logits, state = decoder.step(shared, now.state, jnp.maximum(history[:, slot - 1], 0))
        scores = constrain(cfg, jax.nn.log_softmax(logits), history, prompt_length, now.length, beam_limits)
        scores = now.open.scores[..., None] + scores.reshape(rows, width, -1)
        # Enough candidates that `width` stay open even if every beam could end in every way.
        wanted = min((1 + len(limits.stop_ids)) * width, scores[0].size)
        scores, flat = jax.lax.top_k(scores.reshape(rows, -1), wanted)
        parents, tokens = jnp.divmod(flat, logits.shape[1])
        histories = _take(now.open.history, parents).at[:, :, slot].set(tokens)
        ends = limits.ends(tokens, now.length)

        still_open, kept = _best(Beams(histories, jnp.where(ends, -jnp.inf, scores)), width)
        state = decoder.fork(state, _take(parents, kept))

        finishes = ends & (jnp.arange(wanted) < width) & ~now.done[:, None]
        ended = Beams(histories, jnp.where(finishes, scores / (now.length + 1.0) ** cfg.length_penalty, -jnp.inf))
        finished, _ = _best(jax.tree.map(lambda *both: jnp.concatenate(both, 1), now.finished, ended), width)

        hopeful_length = limits.most if cfg.early_stopping == "exact" and cfg.length_penalty > 0 else now.length + 1
        worst = finished.scores[:, -1]
        done = now.done | (still_open.scores[:, 0] / jnp.float32(hopeful_length) ** cfg.length_penalty <= worst)
        if cfg.early_stopping == "eager":
            done |= worst > -jnp.inf
        return Search(state, still_open, finished, done, now.length + 1)

    nothing = Beams(
        new_history(batch.sequence, new_tokens)[:, None].repeat(width, 1), jnp.full((rows, width), -jnp.inf)
    )
    first = Search(
        state=decoder.fork(state, jnp.zeros((rows, width), int)),
        open=nothing._replace(scores=nothing.scores.at[:, 0].set(0)),
        finished=nothing,
        done=~jnp.asarray(batch.sequence.real[:, -1]),
        length=jnp.int32(0),
    )
    return jax.lax.while_loop(lambda now: ~now.done.all(), extend, first).finished.history[:, 0]


def _best(beams: Beams, width: int) -> tuple[Beams, Int[Array, "b k"]]:
    scores, places = jax.lax.top_k(beams.scores, width)
    return Beams(_take(beams.history, places), scores), places


def _take(x: Array, places: Int[Array, "b k"]) -> Array:
    return x[jnp.arange(len(x))[:, None], places]
