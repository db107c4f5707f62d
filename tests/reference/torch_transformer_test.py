"""The original Transformer against `torch.nn.Transformer`, with padding and label smoothing."""

import math

import jax
import numpy as np
import torch

from tests.support import assert_trees_close, build, random_variables
from tfx_jax.data.examples import collate

WIDTH = 16


def torch_loss(params, batch):
    """Their modules, run on our parameters so that gradients land on them."""
    model = torch.nn.Transformer(WIDTH, 2, 2, 2, 4 * WIDTH, dropout=0.0, batch_first=True)
    model.encoder.norm = model.decoder.norm = None  # The paper has no norm after the last block.
    weights = {}
    for side, sublayers in {"encoder": ["attention"], "decoder": ["attention", "cross_attention"]}.items():
        for i in range(2):
            ours, theirs = params["backbone"][side][f"layer_{i}"], f"{side}.layers.{i}"
            linears = {"linear1": ours["feed_forward"]["up"], "linear2": ours["feed_forward"]["down"]}
            for part, name in zip(sublayers, ["self_attn", "multihead_attn"], strict=False):
                projections = [ours[part][which] for which in ("query", "key", "value")]
                weights[f"{theirs}.{name}.in_proj_weight"] = torch.cat([p["kernel"].T for p in projections])
                weights[f"{theirs}.{name}.in_proj_bias"] = torch.cat([p["bias"] for p in projections])
                linears[f"{name}.out_proj"] = ours[part]["out"]
            for name, linear in linears.items():
                weights |= {f"{theirs}.{name}.weight": linear["kernel"].T, f"{theirs}.{name}.bias": linear["bias"]}
            for n, part in enumerate([*sublayers, "feed_forward"], 1):
                norm = ours[f"{part}_norm"]
                weights |= {f"{theirs}.norm{n}.weight": norm["scale"], f"{theirs}.norm{n}.bias": norm["bias"]}
    table = params["backbone"]["tokens"]["embedding"]

    def embed(sequence):
        waves = [
            [(math.cos if i % 2 else math.sin)(position / 10000 ** (2 * (i // 2) / WIDTH)) for i in range(WIDTH)]
            for position in range(sequence.tokens.shape[1])
        ]
        return table[torch.tensor(sequence.tokens)] * math.sqrt(WIDTH) + torch.tensor(waves)

    padding, length = torch.tensor(~batch.source.real), batch.sequence.tokens.shape[1]
    masks = dict(src_key_padding_mask=padding, memory_key_padding_mask=padding)
    masks["tgt_mask"] = model.generate_square_subsequent_mask(length)
    inputs = (embed(batch.source), embed(batch.sequence))
    logits = torch.func.functional_call(model, weights, inputs, masks, strict=True) @ table.T
    labels = torch.tensor(np.where(batch.sequence.real, batch.targets["next"].values, -100)).long()
    return logits, torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)


def test_logits_loss_and_gradients():
    objective, rng = build("transformer"), np.random.default_rng(0)
    params = random_variables(objective)["params"]
    pairs = [objective.example(rng.integers(1, 200, n), rng.integers(1, 200, m)) for n, m in ((5, 9), (20, 3), (1, 30))]
    batch = collate([[pair] for pair in pairs], objective.row_shape)
    tensors = jax.tree.map(lambda array: torch.tensor(array, requires_grad=True), params)
    expected_logits, expected = torch_loss(tensors, batch)
    expected.backward()

    def loss(params):
        sums, _ = objective.apply({"params": params}, batch, dict.fromkeys(["noise", "dropout"], jax.random.key(0)))
        return objective.means(sums, batch.counts())["loss"]

    logits, real = objective.network.apply({"params": params}, batch.sequence, batch.source), batch.sequence.real
    np.testing.assert_allclose(logits[real], expected_logits.detach().numpy()[real], atol=1e-4)
    gradients = jax.tree.map(lambda tensor: tensor.grad.numpy(), tensors)
    assert_trees_close(jax.jit(jax.value_and_grad(loss))(params), (expected.item(), gradients), atol=1e-4)
