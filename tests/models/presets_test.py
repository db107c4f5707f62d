import jax
import pytest

import tfx_jax
from tests.support import byte_tokenizer
from tfx_jax import config
from tfx_jax.loading import make_objective
from tfx_jax.models.config import ModelConfig, training_flops
from tfx_jax.run_config import RunConfig


@pytest.mark.parametrize(
    ("name", "vocabulary", "parts", "published"),
    [
        ("gpt2:small", 50257, ["backbone"], 124_439_808),
        ("bert:base", 30522, ["backbone", "pooler"], 109_482_240),
        ("albert:base", 30000, ["backbone", "pooler"], 11_683_584),
        ("electra:small", 30522, ["backbone"], 13_483_008),
        ("bart:base", 50265, ["backbone"], 139_420_416 - 3072),  # `transformers` stores four rows that it never reads.
        ("t5:small", 32128, ["backbone"], 60_506_624),
    ],
)
def test_parameter_counts_are_the_published_ones(name, vocabulary, parts, published):
    settings = tfx_jax.load_config(name)
    settings.model.vocab_size = vocabulary
    settings.model.max_length = settings.model.max_length or settings.data.length
    cfg = config.from_mapping(RunConfig, settings)
    params = jax.eval_shape(make_objective(cfg, byte_tokenizer(cfg.objective.kind.needs)).init, jax.random.key(0))[
        "params"
    ]
    assert sum(leaf.size for part in parts for leaf in jax.tree.leaves(params[part])) == published


def test_flops_follow_the_rule_of_six_per_weight_plus_attention():
    cfg = ModelConfig(num_layers=12, width=768, num_heads=12, vocab_size=50257)
    weights = 12 * 12 * 768**2 + 50257 * 768
    assert training_flops(cfg, 1024, predictions=1024) == 1024 * (6 * weights + 12 * 12 * 768 * 1024)
