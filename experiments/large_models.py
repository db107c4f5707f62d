"""Models of 1.5B and 11B parameters on 8 to 256 devices that we do not have.

    python experiments/large_models.py [--compile]

Prints a calculation of memory, communication and efficiency for TPU v4 chips, and lowers each real training step for a
TPU against an abstract mesh. With --compile it also compiles the step for as many CPU devices, running nothing, and
gives the bytes of state and of scratch space that the compiler puts on each.
"""

import dataclasses
import sys
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

import tfx_jax
from tfx_jax import sharding
from tfx_jax.batch import already_summed

SHARED = {"data.train": "builtin:python-docs", "data.tokenizer": "bytes", "model.scan": True, "model.remat": True}
SHARED |= {"model.dtype": "bfloat16", "data.length": 1024, "train.accumulation": 1}
MODELS = {"1.5B": tfx_jax.size(48, 1600, 25), "11B": tfx_jax.size(34, 5120, 40)}
VOCABULARY, ROWS_PER_DEVICE = 50_304, 8
MESHES = {"1.5B": [(1, 8, 1), (1, 64, 1), (4, 64, 1)], "11B": [(1, 8, 1), (1, 64, 1), (1, 64, 4)]}
PEAK_FLOPS, LINK_BYTES_PER_S = 275e12, 9e10  # One axis of the torus, in both directions.
MATMUL_SHARE = 0.6  # An assumption: the share of the peak that a chip reaches while it computes.


def program_of(name: str) -> Any:
    program = tfx_jax.prepare(tfx_jax.new_config("gpt2", SHARED, MODELS[name])).program
    setting = program.objective.setting
    setting = dataclasses.replace(setting, model=dataclasses.replace(setting.model, vocab_size=VOCABULARY))
    return dataclasses.replace(program, objective=type(program.objective)(setting))


def traced(program: Any, mesh: Any) -> Any:
    def placed(leaf: Any, where: NamedSharding, rows: int | None = None) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((rows, *leaf.shape[1:]) if rows else leaf.shape, leaf.dtype, sharding=where)

    split, by_row = sharding.partition(program.shapes, mesh), NamedSharding(mesh, PartitionSpec(sharding.ROWS))
    batch = jax.tree.map(lambda leaf: placed(leaf, by_row, ROWS_PER_DEVICE * mesh.size), program.objective.empty_batch)
    step = jax.jit(
        lambda state, batch: program.step(state, batch, jax.random.key(0), already_summed),
        out_shardings=(split, None),
        donate_argnums=0,
    )
    return step.trace(jax.tree.map(placed, program.shapes, split), batch)


def calculation(program: Any, mesh: AbstractMesh) -> str:
    model, tokens = program.objective.setting.model, ROWS_PER_DEVICE * SHARED["data.length"]
    tensor, share = mesh.shape["tensor"], sharding.share_on_a_device(program.shapes, mesh)
    state = 16 * program.parameters * share  # Weights, gradients and Adam's two moments, in float32.
    activations = 2 * 2 * model.num_layers * tensor * tokens * model.width  # Each sublayer's input, in bfloat16.
    weights = (2 + 2 + 4) * program.parameters / tensor  # Gathered for each pass, and the gradients scattered.
    sums = 6 * model.num_layers * 2 * 2 * (tensor - 1) * tokens * model.width  # Two a layer in each of three passes.
    useful = ROWS_PER_DEVICE * program.objective.flops_per_row() / PEAK_FLOPS
    computing, waiting = 4 / 3 * useful / MATMUL_SHARE, (weights + sums) / LINK_BYTES_PER_S
    efficiency = f"{useful / (computing + waiting):.0%} to {useful / max(computing, waiting):.0%}"
    return f"{state / 2**30:.2f} | {activations / 2**30:.1f} | {(weights + sums) / 2**30:.0f} | {efficiency}"


def main() -> None:
    compile_too = "--compile" in sys.argv
    jax.config.update("jax_num_cpu_devices", 256 if compile_too else 1)
    SHARED["train.batch_size"] = jax.device_count()
    print("| model | data x fsdp x tensor | state, GiB | activations, GiB | sent a step, GiB | MFU | compiled, GiB |")
    print("| --- " * 7 + "|")
    axes, types = (*sharding.ROWS, "tensor"), (AxisType.Auto,) * 3
    for name, shapes in MESHES.items():
        program = program_of(name)
        for shape in shapes:
            abstract, held = AbstractMesh(shape, axes, types), ""
            traced(program, abstract).lower(lowering_platforms=("tpu",))
            if compile_too:
                mesh = jax.sharding.Mesh(np.reshape(jax.devices()[: abstract.size], shape), axes, types)
                memory = traced(program, mesh).lower().compile().memory_analysis()
                held = f"{memory.alias_size_in_bytes / 2**30:.2f} + {memory.temp_size_in_bytes / 2**30:.0f}"
            print(f"| {name} | {' x '.join(map(str, shape))} | {calculation(program, abstract)} | {held} |", flush=True)


if __name__ == "__main__":
    main()
