"""The laws that a model of each kind must obey, tried on a shallow copy of a config with short rows."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from tfx_jax import config, runtime
from tfx_jax.batch import Batch, already_summed
from tfx_jax.data.examples import Example, RowShape, collate, padded_on_the_left
from tfx_jax.diagnosis.inspection import with_some_data
from tfx_jax.loading import make_objective
from tfx_jax.models.decoder import CachedDecoder
from tfx_jax.objectives.answer import ExtractAnswer
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.causal import NextToken
from tfx_jax.preparing import prepare
from tfx_jax.run_config import RunConfig
from tfx_jax.training.step import State, make_step

_LONGEST, _DEEPEST, _MOST_STEPS = 64, 2, 400
Finding = tuple[bool | np.bool_, str]  # Whether it passed, and a detail.


def check(settings: ConfigDict | Mapping[str, Any]) -> list[dict[str, Any]]:
    """For each law that applies: `check`, `passed`, and a `detail`."""
    cfg = with_some_data(config.from_mapping(RunConfig, settings))
    lengths = {"data.length": cfg.data.length, "data.source_length": cfg.data.source_length or cfg.data.length}
    short = {key: min(length, _LONGEST) for key, length in lengths.items()}
    run = prepare(config.replace(cfg, {"data.test": None, "data.test_length": None, **short}))
    model = run.cfg.model
    shallow = {"model.num_layers": min(model.num_layers, _DEEPEST), "model.dtype": "float32"}
    shallow |= {"model.encoder_layers": min(model.encoder_layers or model.num_layers, _DEEPEST)}
    objective = make_objective(config.replace(run.cfg, shallow), run.program.objective.tokenizer)
    results = []
    with jax.default_matmul_precision("highest"):
        subject = _Subject(objective, [row for row in map(run.plan.row, range(16)) if row], run.plan.shape)
        for law in subject.laws():
            try:
                passed, detail = law()
            except Exception as error:  # In the user's own module, this is a finding too.
                passed, detail = False, f"{type(error).__name__}: {error}"
            results.append({"check": law.__name__, "passed": bool(passed), "detail": detail})
    return results


@dataclasses.dataclass
class _Subject:
    objective: Objective
    rows: list[list[Example]]  # Of real examples.
    shape: RowShape

    def __post_init__(self) -> None:
        self.model, self.rng = self.objective.setting.model, np.random.default_rng(0)
        self.fresh = runtime.compiled(self.objective.init)(jax.random.key(0))
        # A weight that starts at zero would hide whatever flows through it.
        self.variables = jax.tree.map(self._disturbed, self.fresh)
        self.batch, self.length = collate(self.rows, self.shape), min(self.model.max_length or 0, 12)

    def laws(self) -> Iterator[Any]:
        writes = isinstance(self.objective, NextToken)
        yield from [self.no_sight_of_the_future] * (self.model.architecture != "encoder" and not self._encoder_alone)
        yield from [self.targets_are_not_inputs] * writes
        yield from (self.padding_changes_nothing, self.packing_changes_nothing)
        yield from [self.cached_decoding_equals_the_full_pass] * writes
        yield from (self.every_parameter_gets_a_gradient, self.first_loss_is_sane, self.one_batch_can_be_memorised)

    def no_sight_of_the_future(self) -> Finding:
        example = self._example(self.length)
        first = 1 if example.type_ids is None else max(int(np.sum(example.type_ids == 0)), 1)  # A prefix is seen whole.
        cuts, other = range(first, self.length), self._example(self.length).tokens
        altered = [
            example._replace(tokens=np.where(np.arange(self.length) < cut, example.tokens, other)) for cut in cuts
        ]
        original, *outputs = self._outputs(self._rows([[one] for one in (example, *altered)]))
        before = [(output[:cut], original[:cut]) for cut, output in zip(cuts, outputs, strict=True)]
        found, expected = map(np.concatenate, zip(*before, strict=True))
        return _same(found, expected, "changing later tokens")

    def targets_are_not_inputs(self) -> Finding:
        target = self.batch.targets["next"]
        share = np.average(target.values == self.batch.sequence.tokens, weights=target.weights)
        return share < 0.9, f"{share:.0%} of the targets are the token at their own position"

    def padding_changes_nothing(self) -> Finding:
        """Neither the outputs, when padding holds any tokens, nor the loss, when empty rows are added."""
        example = self._example(half := self.length // 2)
        tight = self._rows([[example]], half)
        padded = self._rows([[example]])
        for side in filter(None, (padded.sequence, padded.source)):
            side.tokens[~side.real] = self._tokens(np.sum(~side.real))
        passed, detail = _same(self._outputs(padded)[:, :half], self._outputs(tight), "padding")
        losses = [self._means(self.variables, collate(self.rows[:2] + [[]] * n, self.shape))["loss"] for n in (0, 1)]
        return (passed, detail) if math.isclose(*losses, rel_tol=1e-3) else (False, "an empty row changes the loss")

    def packing_changes_nothing(self) -> Finding:
        first, second = self._example(self.length // 3), self._example(self.length // 2)
        together, *alone = self._outputs(self._rows([[first, second], [first], [second]]))
        apart = np.concatenate([alone[0][: len(first.tokens)], alone[1][: len(second.tokens)]])
        return _same(together[: len(apart)], apart, "sharing a row")

    def cached_decoding_equals_the_full_pass(self) -> Finding:
        examples, steps = [self._example(self.length), self._example(self.length - 2)], self.length // 3
        prompts = [
            one._replace(
                tokens=one.tokens[: 1 - steps], type_ids=None if one.type_ids is None else one.type_ids[: 1 - steps]
            )
            for one in examples
        ]
        start = padded_on_the_left(self._rows([[prompt] for prompt in prompts]))

        def decode(variables: Variables, fed: Any) -> Any:
            decoder = CachedDecoder(self.objective.network, variables)  # type: ignore[arg-type]
            shared, state = decoder.start(start, steps)
            return jax.lax.scan(lambda state, tokens: decoder.step(shared, state, tokens)[::-1], state, fed)[1]

        stepwise = runtime.compiled(decode)(self.variables, np.stack([one.tokens[-steps:] for one in examples], 1))
        whole = self._outputs(self._rows([[one] for one in examples]))
        ends = [output[: len(one.tokens)][-steps:] for output, one in zip(whole, examples, strict=True)]
        return _same(stepwise, np.stack(ends, 1), "the cache")

    def every_parameter_gets_a_gradient(self) -> Finding:
        def loss(params: Any) -> Any:
            return _loss(self.objective, self.variables | {"params": params}, self.batch)["loss"]

        gradients = flatten_dict(runtime.compiled(jax.grad(loss))(self.variables["params"]), sep="/")
        # A softmax ignores what is added to all its scores: a key's bias, or any last bias before an answer's place.
        exempt = "/bias" if isinstance(self.objective, ExtractAnswer) else "key/bias"
        dead = [
            name
            for name, gradient in gradients.items()
            if not np.isfinite(gradient).all() or not (np.any(gradient) or name.endswith(exempt))
        ]
        return not dead, f"none, or none that is finite: {', '.join(dead[:5])}" if dead else f"all {len(gradients)}"

    def first_loss_is_sane(self) -> Finding:
        means, uniform = self._means(self.fresh, self.batch), math.log(self.model.vocab_size or 1)
        only_words = list(self.batch.targets) in (["next"], ["masked"])
        loss = means["loss"] if only_words else means.get("masked_loss")
        if loss is None:
            return 0 < means["loss"] < math.inf, f"{means['loss']:.2f}"
        return 0.5 * uniform < loss < 2 * uniform + 2, f"{loss:.2f}, where a uniform guess gives {uniform:.2f}"

    def one_batch_can_be_memorised(self) -> Finding:
        batch, optimizer = collate(self.rows[:2], self.shape), optax.adam(min(0.4 / self.model.width, 5e-3), b2=0.95)
        step = runtime.compiled(functools.partial(make_step(self.objective, optimizer), all_sum=already_summed))  # type: ignore[call-arg]
        state, first = State.create(self.fresh, optimizer), self._means(self.fresh, batch)["loss"]
        for steps in range(1, _MOST_STEPS + 1):
            state, _ = step(state, batch, jax.random.key(0))
            if steps % 10 == 0 and (loss := self._means(state.variables, batch)["loss"]) < 0.15 * first:
                break
        return loss < 0.15 * first, f"the loss went from {first:.2f} to {loss:.2f} in {steps} steps"

    @property
    def _encoder_alone(self) -> bool:
        return self.model.has_source and not self.shape.source_length

    def _disturbed(self, array: Any) -> Any:
        spread = 0.0 if np.ptp(array) else (0.1 if array.ndim < 2 else array.shape[0] ** -0.5)
        return array + spread * self.rng.standard_normal(array.shape, np.float32)

    def _tokens(self, count: Any) -> Any:
        return self.rng.choice(self.objective.tokenizer.ordinary_ids, count)

    def _example(self, length: int) -> Example:
        types = (np.arange(length) >= length // 3).astype(int) if self.model.architecture == "prefix_lm" else None
        return Example(self._tokens(length), {}, types, self._tokens(length) if self.shape.source_length else None)

    def _rows(self, rows: list[list[Example]], length: int | None = None) -> Batch:
        length = length or self.length
        return collate(rows, RowShape(length, length * bool(self.shape.source_length), {}))

    def _outputs(self, batch: Batch) -> np.ndarray:
        return np.asarray(runtime.jit(_logits, static_argnums=0)(self.objective, self.variables, batch))

    def _means(self, variables: Variables, batch: Batch) -> dict[str, float]:
        return jax.tree.map(float, runtime.jit(_loss, static_argnums=0)(self.objective, variables, batch))


def _logits(objective: Objective, variables: Variables, batch: Batch) -> Any:
    return objective.network.apply(variables, batch.sequence, batch.source)


def _loss(objective: Objective, variables: Variables, batch: Batch) -> Any:
    return objective.means(objective.apply(variables, batch, {"noise": jax.random.key(0)})[0], batch.counts())


def _same(found: Any, expected: Any, cause: str) -> Finding:
    gap = float(np.abs(found - expected).max() / np.abs(expected).max())
    return gap < 1e-4, f"{cause} moves the outputs by {gap:.1g} of their size"
