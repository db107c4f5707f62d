"""From prompts to texts: batching, limits, and what happens at the end of a model's positions."""

import collections
import dataclasses
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from tfx_jax import runtime, sharding
from tfx_jax.batch import Batch
from tfx_jax.console import say_once
from tfx_jax.data.examples import Example, RowShape, collate, padded_on_the_left
from tfx_jax.decoding import sampling
from tfx_jax.decoding.beam import beam_search
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.decoding.constraints import EMPTY, Limits
from tfx_jax.errors import UserError, require
from tfx_jax.models.decoder import make_decoder
from tfx_jax.models.networks import LanguageModel
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.causal import NextToken
from tfx_jax.objectives.seq2seq import TextToText
from tfx_jax.pipeline.running import bucket

_LANGUAGE_MODEL_TOKENS = 200
_STREAM_SECONDS = 0.03  # A stream asks the device for more tokens at a time until they take this long.


@dataclass
class Job:
    """One prompt on its way."""

    prompt: Example
    seed: int
    new: list[int] = field(default_factory=list)
    ended: bool = False


class Generator:
    def __init__(self, objective: Objective, variables: Variables, cfg: DecodingConfig) -> None:
        require(isinstance(objective, NextToken), "This model does not write text. Use predict.")
        self.objective, self.variables, self.tokenizer = objective, variables, objective.tokenizer
        self.conditional, self.mesh = isinstance(objective, TextToText), sharding.mesh_of(variables)
        model = objective.setting.model
        self.cfg = dataclasses.replace(
            cfg,
            temperature=float(not self.conditional and cfg.beams == 1) if cfg.temperature is None else cfg.temperature,
            max_new_tokens=cfg.max_new_tokens
            or (objective.setting.length if self.conditional else _LANGUAGE_MODEL_TOKENS),
        )
        # A language model goes astray past the positions it was trained on; a translator seldom does.
        self.positions = model.max_length if not self.conditional or model.positions.bounded else None
        stops: dict[str, Any] = {name: self.tokenizer.backend.token_to_id(name) for name in cfg.stop_tokens}
        require(None not in stops.values(), f"Each of stop_tokens must be one token of the vocabulary: {stops}.")
        self.stop_ids = sorted({self.tokenizer.eos, *stops.values()})
        for forced in (cfg.forced_first, cfg.forced_last):
            require((forced or 0) < self.tokenizer.vocab_size, f"The forced token {forced} is not in the vocabulary.")

    def jobs(self, prompts: list[list[int]], places: list[str]) -> list[Job]:
        """A prompt's randomness comes from its own tokens, and not from its place; repeats of it get their own."""
        jobs, repeats = [], collections.Counter[tuple[int, ...]]()
        for ids, place in zip(prompts, places, strict=True):
            repeats[tuple(ids)] += 1
            if isinstance(self.objective, TextToText):
                prompt = self.objective.prompt(ids)
            else:
                prompt = Example(np.array(self.tokenizer.as_prompt(ids)))
            length = len(prompt.tokens if prompt.source is None else prompt.source)
            if self.positions and length > self.positions:
                raise UserError(
                    f"{place}: has {length} tokens, but the model has {self.positions} positions. Shorten it."
                )
            seed = zlib.crc32(np.array([self.cfg.seed, repeats[tuple(ids)], *ids]).tobytes())
            jobs.append(Job(prompt, seed, ended=self.conditional and not ids))
        return jobs

    def texts(self, prompts: list[list[int]], places: list[str]) -> list[str]:
        jobs = self.jobs(prompts, places)
        collections.deque(self.work(jobs), maxlen=0)
        if self.conditional and (cut := sum(len(job.new) == self.cfg.max_new_tokens for job in jobs)):
            say_once(f"{cut} of {len(jobs)} texts stopped at max_new_tokens ({self.cfg.max_new_tokens}).")
        return [self.text(job) for job in jobs]

    def stream(self, prompt: list[int]) -> Iterator[str]:
        (job,), shown = self.jobs([prompt], ["The prompt"]), ""
        for _ in self.work([job], stepwise=True):
            text = self.text(job).rstrip("\ufffd")  # Part of a character waits for the rest.
            if len(text) > len(shown) and text.startswith(shown):
                yield text[len(shown) :]
                shown = text
        if rest := self.text(job)[len(shown) :]:
            yield rest

    def text(self, job: Job) -> str:
        new = [token for token in job.new if token not in self.stop_ids]
        if self.conditional:
            return self.tokenizer.decode(new).strip()
        # Whether the first new token starts with a space depends on there being something before it.
        before = job.prompt.tokens.tolist()
        return self.tokenizer.decode(before + new)[len(self.tokenizer.decode(before)) :]

    def work(self, jobs: list[Job], stepwise: bool = False) -> Iterator[None]:
        """Fills in the jobs' new tokens, and yields after each batch or, if `stepwise`, each token."""
        while waiting := [job for job in jobs if not job.ended]:
            # Prompts of like length go together, for less padding.
            waiting.sort(key=lambda job: -len(job.prompt.tokens if job.prompt.source is None else job.prompt.source))
            devices = sharding.row_shards(self.mesh)
            rows = devices * min(-(-self.cfg.batch_size // devices), bucket(-(-len(waiting) // devices), least=1))
            for start in range(0, len(waiting), rows):
                yield from self._decode(waiting[start : start + rows], rows, stepwise)

    def _context(self, job: Job) -> Example:
        """A text that has filled the model's positions goes on from its later half."""
        if not job.new:
            return job.prompt
        return Example(np.append(job.prompt.tokens, job.new)[-max((self.positions or 0) // 2, 1) :])

    def _decode(self, jobs: list[Job], rows: int, stepwise: bool) -> Iterator[None]:
        cfg, contexts, done = self.cfg, [self._context(job) for job in jobs], np.array([len(job.new) for job in jobs])
        assert cfg.max_new_tokens is not None
        wanted = most = cfg.max_new_tokens - done
        if self.positions:
            most = np.minimum(wanted, [self.positions + 1 - len(context.tokens) for context in contexts])
        new_tokens, batch = bucket(int(most.max())), sharding.split_rows(_left_padded(contexts, rows), self.mesh)
        length = batch.sequence.tokens.shape[1]

        def per_row(values: Any, dtype: type = np.int32) -> Any:
            return np.pad(np.array(values, dtype), (0, rows - len(jobs)), constant_values=1)

        def collect(history: Any) -> None:
            for job, before, row in zip(jobs, done, history[:, length:], strict=False):
                job.new[before:] = row[row != EMPTY].tolist()

        limits = Limits(per_row(cfg.min_new_tokens - done), per_row(most), np.array(self.stop_ids, np.int32))
        # What the compiled programs do not depend on is left out, so that changing it compiles nothing.
        static = dataclasses.replace(
            cfg, seed=0, max_new_tokens=1, min_new_tokens=min(cfg.min_new_tokens, 1), batch_size=1
        )
        network, variables = self.objective.network, self.variables
        if cfg.beams > 1:
            search = runtime.jit(_search, static_argnums=(0, 1, 2))
            collect(sharding.fetch(search(network, static, new_tokens, variables, batch, limits)))
            yield
        else:
            shared, samples = runtime.jit(_begin, static_argnums=(0, 1))(network, new_tokens, variables, batch)
            advance = runtime.jit(_advance, static_argnums=(0, 1, 2), donate_argnums=5)
            seeds = per_row([(job.seed + 0x9E3779B1 * len(job.new)) % 2**32 for job in jobs], np.uint32)
            written, stride = 0, 1 if stepwise else new_tokens
            while written < new_tokens:
                started, until = time.perf_counter(), min(written + stride, new_tokens)
                samples = advance(network, static, length, variables, shared, samples, limits, seeds, np.int32(until))
                history, ended, reached = map(np.array, sharding.fetch((samples.history, samples.done, samples.length)))
                quick = time.perf_counter() - started < _STREAM_SECONDS and jax.process_count() == 1
                for end in range(written + 1, reached + 1) if stepwise else [until]:
                    collect(history[:, : length + end])
                    yield
                written, stride = new_tokens if ended.all() else until, stride * (1 + quick)
        for job, ran_out in zip(jobs, most < wanted, strict=True):
            job.ended = not ran_out or not job.new or job.new[-1] in self.stop_ids
            if not job.ended and (self.conditional or cfg.beams > 1):
                job.ended = True
                say_once(f"A text stopped at the last of the model's {self.positions} positions.")


def _left_padded(prompts: list[Example], rows: int) -> Batch:
    length = max(len(prompt.tokens) for prompt in prompts)
    source_length = max(0 if prompt.source is None else len(prompt.source) for prompt in prompts)
    shape = RowShape(1, bucket(source_length), {}) if source_length else RowShape(bucket(length), 0, {})
    return padded_on_the_left(collate([[prompt] for prompt in prompts] + [[]] * (rows - len(prompts)), shape))


def _begin(network: LanguageModel, new_tokens: int, variables: Variables, batch: Batch) -> Any:
    return sampling.begin(make_decoder(network, variables), batch, new_tokens)


def _advance(network: LanguageModel, cfg: DecodingConfig, length: int, variables: Variables, *rest: Any) -> Any:
    return sampling.advance(make_decoder(network, variables), cfg, length, *rest)


def _search(
    network: LanguageModel, cfg: DecodingConfig, new_tokens: int, variables: Variables, batch: Batch, limits: Limits
) -> Any:
    return beam_search(make_decoder(network, variables, cfg.beams), cfg, batch, new_tokens, limits)
