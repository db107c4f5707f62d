"""What a run says about itself before its first step."""

import jax

from tfx_jax import runtime, sharding
from tfx_jax.console import say
from tfx_jax.layers.kernels import TPU_TILE
from tfx_jax.preparing import Prepared
from tfx_jax.training.program import count_parameters
from tfx_jax.workdir import Workdir


def announce(run: Prepared, folder: Workdir) -> None:
    cfg, model, plan, program = run.cfg, run.cfg.model, run.plan, run.program
    examples, rows = sum(len(rows.examples.sizes) for rows in plan.sources), sum(map(len, plan.sources))
    packing = f", {examples / rows:.1f} examples a row" if examples > rows else ""
    where = f" on {jax.process_count()} hosts" * (jax.process_count() > 1)
    where += "".join(f", {axis} {size}" for axis, size in program.mesh.shape.items() if size > 1)
    how = f"{model.compute_dtype}, under {cfg.parallel.mode}"
    say(f"Devices: {jax.device_count()} x {jax.devices()[0].device_kind}{where}, {how}.")
    say(
        f"Model: {program.parameters:,} parameters; {model.architecture}, {model.num_layers} layers of width "
        f"{model.width}, a vocabulary of {model.vocab_size:,}."
    )
    if (parts := cfg.parallel.fsdp * cfg.parallel.tensor) > 1:
        share = sharding.share_on_a_device(program.shapes, program.mesh)
        hint = " An array is split only where its size divides evenly." * (share > 1.5 / parts)
        say(f"Each device holds {share:.1%} of the parameters and optimizer state.{hint}")
    if "frozen" in program.shapes.variables:
        say(f"Only {count_parameters(program.shapes.variables):,} parameters are trained.")
    say(
        f"Training: {cfg.objective.name}, {program.steps:,} steps ({program.steps / plan.steps_per_epoch:.3g} epochs) "
        f"of {cfg.train.batch_size} rows x {cfg.data.length} tokens{packing}, in {folder.path}."
    )
    sizes = {"model.width": model.width, "data.length": cfg.data.length, "data.source_length": cfg.data.source_length}
    if runtime.platform() == "tpu" and (uneven := [key for key, size in sizes.items() if (size or 0) % TPU_TILE]):
        say(f"A TPU works in tiles of {TPU_TILE}, so a multiple of that would be faster for: {', '.join(uneven)}.")
