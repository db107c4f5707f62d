"""Published models as values for the switches. Sizes are in `configs/`; keys that are absent keep their defaults."""

from typing import Any

Preset = dict[str, Any]

# Radford et al. 2018.
_GPT1: Preset = {"model.norm.placement": "post", "model.dropout": 0.1}
# Radford et al. 2019, section 2.3.
_GPT2: Preset = {"model.init.outputs": "depth_scaled"}
# Brown et al. 2020, section 2.1. The paper gives no band width; 256 is GPT-Neo's.
_GPT3: Preset = {**_GPT2, "model.attention.window": 256, "model.attention.dense_every": 2}
# Touvron et al. 2023, section 2.2.
_LLAMA: Preset = {
    "model.norm.kind": "rms",
    "model.positions.kind": "rotary",
    "model.feed_forward.activation": "swiglu",
    "model.bias": False,
    "model.head.tied": False,
}
# What the nanoGPT speedruns settled on.
_SPEEDRUN: Preset = {
    **_LLAMA,
    "model.feed_forward.activation": "squared_relu",
    "model.attention.qk_norm": True,
    "model.embedding.norm": True,
    "model.init.kind": "fan_in",
    "model.init.embedding_std": 1.0,
    "model.init.outputs": "zero",
}
# Vaswani et al. 2017, sections 3 and 5.4.
_TRANSFORMER: Preset = {
    "objective.name": "seq2seq",
    "objective.label_smoothing": 0.1,
    "model.architecture": "encoder_decoder",
    "model.norm.placement": "post",
    "model.positions.kind": "sinusoidal",
    "model.embedding.scale": True,
    "model.feed_forward.activation": "relu",
    "model.init.kind": "xavier",
    "model.dropout": 0.1,
    "model.attention.dropout": 0.0,
}
# Lewis et al. 2020, section 2.1.
_BART: Preset = {
    "objective.name": "denoising",
    "model.architecture": "encoder_decoder",
    "model.norm.placement": "post",
    "model.embedding.norm": True,
    "model.feed_forward.activation": "gelu",
    "model.head.pooler": "tanh",
    "model.dropout": 0.1,
}
# Raffel et al. 2020, section 2.1.
_T5: Preset = {
    "objective.name": "span",
    "model.architecture": "encoder_decoder",
    "model.norm.kind": "rms",
    "model.norm.epsilon": 1e-6,
    "model.positions.kind": "relative",
    "model.attention.score": "dot",
    "model.feed_forward.activation": "relu",
    "model.feed_forward.dropout": None,
    "model.bias": False,
    "model.head.rescale": True,
    "model.head.pooler": "tanh",
    "model.init.kind": "fan_in",
    "model.init.embedding_std": 1.0,
    "model.init.small_queries": True,
    "model.dropout": 0.1,
}
_T5_V1_1: Preset = {
    **_T5,
    "model.feed_forward.activation": "geglu",
    "model.head.tied": False,
    "model.head.rescale": False,
    "model.dropout": 0.0,
}
# Devlin et al. 2019, section 3.
_BERT: Preset = {
    "objective.name": "masked",
    "objective.masked.pairs": "next_sentence",
    "objective.masked.copies": 10,
    "model.architecture": "encoder",
    "model.norm.placement": "post",
    "model.norm.epsilon": 1e-12,
    "model.embedding.types": 2,
    "model.embedding.norm": True,
    "model.feed_forward.activation": "gelu",
    "model.head.transform": True,
    "model.head.bias": True,
    "model.head.pooler": "tanh",
    "model.dropout": 0.1,
}
# Lan et al. 2020, section 3.1, with the activation and dropout of the released v2 models.
_ALBERT: Preset = {
    **_BERT,
    "objective.masked.pairs": "sentence_order",
    "model.embedding.width": 128,
    "model.share": "all",
    "model.feed_forward.activation": "gelu_tanh",
    "model.dropout": 0.0,
}
# Liu et al. 2019, section 4.
_ROBERTA: Preset = {
    **_BERT,
    "objective.masked.pairs": "none",
    "objective.masked.copies": None,
    "model.embedding.types": 1,
    "model.norm.epsilon": 1e-5,
}
# Clark et al. 2020, section 3 and appendix A.
_ELECTRA: Preset = {
    **_BERT,
    "objective.name": "replaced_token",
    "objective.masked.pairs": "none",
    "objective.masked.copies": None,
    "objective.masked.mask_share": 0.85,
    "objective.masked.random_share": 0.0,
    "model.head.pooler": "gelu",
}
# What came before, with the usual start for models that have no norms.
_LSTM: Preset = {
    "model.kind": "lstm",
    "model.positions.kind": "none",
    "model.init.kind": "fan_in",
    "model.init.embedding_std": 1.0,
    "model.head.tied": False,
}

PRESETS: dict[str, Preset] = {
    "gpt1": _GPT1,
    "gpt2": _GPT2,
    "gpt3": _GPT3,
    "llama": _LLAMA,
    "speedrun": _SPEEDRUN,
    "transformer": _TRANSFORMER,
    "bart": _BART,
    "t5": _T5,
    "t5_v1_1": _T5_V1_1,
    "bert": _BERT,
    "albert": _ALBERT,
    "roberta": _ROBERTA,
    "electra": _ELECTRA,
    "rnn": _LSTM | {"model.kind": "rnn"},
    "lstm": _LSTM,
    "convolution": _LSTM | {"model.kind": "convolution"},
}
