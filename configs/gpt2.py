"""GPT-2 (Radford et al. 2019, table 2 and section 2.3). Head counts follow the released models.

The paper gives no optimizer settings, so these follow GPT-3's (Brown et al. 2020, table 2.1). `gpt1`, `gpt3` and
`llama` are those papers' blocks at the size of `small`. All but `tiny` need `data.train`.
"""

from ml_collections import ConfigDict

from tfx_jax import new_config, size, tiny, variant

SHARED = {
    "data.tokenizer": "hf:openai-community/gpt2",
    "data.length": 1024,
    "train.steps": 20_000,
    "train.batch_size": 512,
    "train.accumulation": 16,
    "optimizer.learning_rate": 6e-4,
    "optimizer.warmup_steps": 700,
    "optimizer.final_rate": 0.1,
}
SMALL = size(12, 768, 12)
VARIANTS = {
    "tiny": ("gpt2", tiny("bpe:512")),
    "small": ("gpt2", SMALL),
    "medium": ("gpt2", size(24, 1024, 16) | {"optimizer.learning_rate": 3e-4}),
    "large": ("gpt2", size(36, 1280, 20) | {"optimizer.learning_rate": 2.5e-4}),
    "xl": ("gpt2", size(48, 1600, 25) | {"optimizer.learning_rate": 2e-4}),
    "gpt1": ("gpt1", SMALL | {"data.length": 512, "optimizer.learning_rate": 2.5e-4}),
    "gpt3": ("gpt3", SMALL | {"data.length": 2048, "train.batch_size": 256}),
    "llama": ("llama", SMALL),
}


def get_config(name: str = "small") -> ConfigDict:
    preset, changes = variant(VARIANTS, name)
    return new_config(preset, SHARED, changes)
