"""T5, with version 1.1 and Flan-T5, and BART."""

from typing import Any

from tfx_jax.hf.table import (
    ACTIVATIONS,
    Family,
    Key,
    Tensor,
    attention,
    embedding,
    linear,
    norm,
    offset_positions,
    same,
)
from tfx_jax.models.config import ModelConfig

_SHARED = dict.fromkeys(
    ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"], "shared.weight"
)
_CLASSIFIER = [
    *linear("pooler/dense", "classification_head.dense"),
    *linear("classifier", "classification_head.out_proj"),
]


def _t5(objective: str, cfg: ModelConfig) -> list[Tensor]:
    tensors = [*embedding("backbone/tokens", ".shared"), *embedding("vocabulary", "lm_head"), *_CLASSIFIER]
    for side, last in (("encoder", 1), ("decoder", 2)):
        ours, theirs = f"backbone/{side}/layer_{{}}", f".{side}.block.{{}}.layer"
        tensors += [
            *same(
                f"backbone/{side}/positions/table", f"{theirs.format(0)}.0.SelfAttention.relative_attention_bias.weight"
            ),
            *norm(f"{ours}/attention_norm", f"{theirs}.0.layer_norm"),
            *attention(f"{ours}/attention", f"{theirs}.0.SelfAttention", "q k v o"),
            *norm(f"{ours}/feed_forward_norm", f"{theirs}.{last}.layer_norm"),
            *linear(f"{ours}/feed_forward/down", f"{theirs}.{last}.DenseReluDense.wo"),
            *linear(f"{ours}/feed_forward/gate", f"{theirs}.{last}.DenseReluDense.wi_0"),
            *linear(f"{ours}/feed_forward/up", f"{theirs}.{last}.DenseReluDense.wi{'_1' * cfg.feed_forward.gated}"),
            *norm(f"backbone/{side}/final_norm", f".{side}.final_layer_norm"),
        ]
    return [
        *tensors,
        *norm(f"{ours}/cross_attention_norm", f"{theirs}.1.layer_norm"),
        *attention(f"{ours}/cross_attention", f"{theirs}.1.EncDecAttention", "q k v o"),
    ]


def _t5_config(config: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Version 1.1 unties its head and does not rescale it. Files say so in one key, or in the other."""
    rescale = config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True))
    tied = config.get("tie_word_embeddings", True) and (rescale or "lm_head.weight" not in names)
    layers = config.get("num_decoder_layers") or config.get("num_layers", 6)
    return config | {"scale_decoder_outputs": rescale, "tie_word_embeddings": tied, "num_decoder_layers": layers}


T5 = Family(
    model_type="t5",
    preset="t5",
    prefix="transformer.",
    unprefixed=("T5ForConditionalGeneration",),
    classes={
        "T5ForConditionalGeneration": "seq2seq",
        "T5WithLMHeadModel": "seq2seq",
        "T5Model": "seq2seq",
        "T5ForSequenceClassification": "classify",
    },
    keys={
        "vocab_size": Key("vocab_size", 32128),
        "n_positions": Key("max_length", 512),
        "d_model": Key("width", 512),
        "num_layers": Key("encoder_layers", 6),
        "num_decoder_layers": Key("num_layers", 6),
        "num_heads": Key("num_heads", 8),
        "d_kv": Key("head_size", 64),
        "d_ff": Key("feed_forward.width", 2048),
        "feed_forward_proj": Key(
            "feed_forward.activation", "relu", ACTIVATIONS | {"gated-gelu": "geglu", "gated-silu": "swiglu"}
        ),
        "layer_norm_epsilon": Key("norm.epsilon", 1e-6),
        "relative_attention_num_buckets": Key("positions.buckets", 32),
        "relative_attention_max_distance": Key("positions.max_distance", 128),
        "tie_word_embeddings": Key("head.tied", True),
        "scale_decoder_outputs": Key("head.rescale", True),
        "decoder_start_token_id": Key("start_token", 0),
        "dropout_rate": Key("dropout", 0.1),
    },
    harmless="initializer_factor dense_act_fn is_gated_act",
    tensors=_t5,
    copies=_SHARED,
    buffers=r".*EncDecAttention\.relative_attention_bias\.weight",  # In old files, and never read.
    normalise=_t5_config,
)


def _bart(objective: str, cfg: ModelConfig) -> list[Tensor]:
    tensors = [*embedding("backbone/tokens", ".shared"), *_CLASSIFIER]
    tensors += [Tensor(("vocabulary/bias",), "final_logits_bias", list, lambda bias: bias[None])]
    for side in ("encoder", "decoder"):
        ours, theirs = f"backbone/{side}/layer_{{}}", f".{side}.layers.{{}}"
        tensors += [
            *offset_positions(f"backbone/{side}/positions", f".{side}.embed_positions"),
            *norm(f"backbone/{side}/embedding_norm", f".{side}.layernorm_embedding"),
            *attention(f"{ours}/attention", f"{theirs}.self_attn", "q_proj k_proj v_proj out_proj"),
            *norm(f"{ours}/attention_norm", f"{theirs}.self_attn_layer_norm"),
            *linear(f"{ours}/feed_forward/up", f"{theirs}.fc1"),
            *linear(f"{ours}/feed_forward/down", f"{theirs}.fc2"),
            *norm(f"{ours}/feed_forward_norm", f"{theirs}.final_layer_norm"),
        ]
    return [
        *tensors,
        *attention(f"{ours}/cross_attention", f"{theirs}.encoder_attn", "q_proj k_proj v_proj out_proj"),
        *norm(f"{ours}/cross_attention_norm", f"{theirs}.encoder_attn_layer_norm"),
    ]


BART = Family(
    model_type="bart",
    preset="bart",
    prefix="model.",
    classes={
        "BartForConditionalGeneration": "seq2seq",
        "BartModel": "seq2seq",
        "BartForSequenceClassification": "classify",
    },
    keys={
        "vocab_size": Key("vocab_size", 50265),
        "max_position_embeddings": Key("max_length", 1024),
        "d_model": Key("width", 1024),
        "encoder_layers": Key("encoder_layers", 12),
        "decoder_layers": Key("num_layers", 12),
        "encoder_attention_heads": Key("num_heads", 16),
        "decoder_attention_heads": Key("num_heads", 16),
        "encoder_ffn_dim": Key("feed_forward.width", 4096),
        "decoder_ffn_dim": Key("feed_forward.width", 4096),
        "activation_function": Key("feed_forward.activation", "gelu", ACTIVATIONS),
        "scale_embedding": Key("embedding.scale", False),
        "add_bias_logits": Key("head.bias", False),
        "decoder_start_token_id": Key("start_token", 2),
        "dropout": Key("dropout", 0.1),
        "attention_dropout": Key("attention.dropout", 0.0),
        "activation_dropout": Key("feed_forward.dropout", 0.0),
    },
    fixed={
        "add_final_layer_norm": False,
        "normalize_before": False,
        "normalize_embedding": True,
        "static_position_embeddings": False,
        "tie_word_embeddings": True,
    },
    harmless="init_std num_hidden_layers encoder_layerdrop decoder_layerdrop force_bos_token_to_be_generated",
    tensors=_bart,
    copies=_SHARED,
    buffers=r"(en|de)coder\.version",
    normalise=lambda config, names: config | {"add_bias_logits": "final_logits_bias" in names},
)
