"""A gradient's time and memory against length, for attention, recurrence and convolution (Vaswani et al. 2017,
table 1). Every batch has the same number of tokens.

    python experiments/before_transformers/cost_by_length.py [LENGTH ...]
"""

import sys
import timeit

import jax

import tfx_jax

PRESETS = {"attention": "gpt2", "recurrence": "lstm", "convolution": "convolution"}
SHARED = tfx_jax.size(2, 128, 4) | {"data.train": "builtin:python-docs", "data.tokenizer": "bytes"}


def cost(preset: str, length: int, tokens: int) -> str:
    rows = {"data.length": length, "train.batch_size": tokens // length}
    run = tfx_jax.prepare(tfx_jax.new_config(preset, SHARED, rows))
    objective, batch = run.program.objective, run.plan.batch(0)
    arguments = (jax.jit(objective.init)(jax.random.key(0)), batch)
    step = jax.jit(jax.grad(lambda *given: objective.apply(*given, {})[0]["next"]["loss"])).lower(*arguments).compile()
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(step(*arguments)), number=1, repeat=4))
    return f"{1000 * seconds:.0f} ms, {step.memory_analysis().temp_size_in_bytes / 2**20:.0f} MiB"


def main(lengths: list[int]) -> None:
    print(f"| length | {' | '.join(PRESETS)} |\n| --- | --- | --- | --- |")
    for length in lengths:
        print(
            f"| {length} | {' | '.join(cost(preset, length, max(lengths)) for preset in PRESETS.values())} |",
            flush=True,
        )


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [64, 256, 1024, 4096])
