"""GPT-2, Llama and Qwen3."""

import dataclasses
from typing import Any

from tfx_jax.hf.table import ACTIVATIONS, Family, Key, Tensor, attention, conv1d, embedding, linear, norm
from tfx_jax.layers.attention import QK_NORM_EPSILON
from tfx_jax.models.config import ModelConfig

_LAYER = "backbone/decoder/layer_{}"


def _gpt2(objective: str, cfg: ModelConfig) -> list[Tensor]:
    return [
        *embedding("backbone/tokens", ".wte"),
        *embedding("backbone/decoder/positions", ".wpe"),
        *norm(f"{_LAYER}/attention_norm", ".h.{}.ln_1"),
        *conv1d(".h.{}.attn.c_attn", *(f"{_LAYER}/attention/{part}" for part in ("query", "key", "value"))),
        *conv1d(".h.{}.attn.c_proj", f"{_LAYER}/attention/out"),
        *norm(f"{_LAYER}/feed_forward_norm", ".h.{}.ln_2"),
        *conv1d(".h.{}.mlp.c_fc", f"{_LAYER}/feed_forward/up"),
        *conv1d(".h.{}.mlp.c_proj", f"{_LAYER}/feed_forward/down"),
        *norm("backbone/decoder/final_norm", ".ln_f"),
        *embedding("vocabulary", "lm_head"),
        *linear("classifier", "qa_outputs" if objective == "qa" else "classifier"),
    ]


GPT2 = Family(
    model_type="gpt2",
    preset="gpt2",
    prefix="transformer.",
    classes={
        "GPT2LMHeadModel": "causal",
        "GPT2Model": "causal",
        "GPT2ForTokenClassification": "tag",
        "GPT2ForQuestionAnswering": "qa",
    },
    keys={
        "vocab_size": Key("vocab_size", 50257),
        "n_positions": Key("max_length", 1024),
        "n_embd": Key("width", 768),
        "n_layer": Key("num_layers", 12),
        "n_head": Key("num_heads", 12),
        "n_inner": Key("feed_forward.width"),
        "activation_function": Key("feed_forward.activation", "gelu_new", ACTIVATIONS),
        "layer_norm_epsilon": Key("norm.epsilon", 1e-5),
        "scale_attn_weights": Key("attention.score", True, {True: "scaled_dot", False: "dot"}),
        "tie_word_embeddings": Key("head.tied", True),
        "resid_pdrop": Key("dropout", 0.1),
        "attn_pdrop": Key("attention.dropout", 0.1),
        "embd_pdrop": Key("embedding.dropout", 0.1),
    },
    fixed={"scale_attn_by_inverse_layer_idx": False},
    harmless="n_ctx reorder_and_upcast_attn",
    tensors=_gpt2,
    copies={"lm_head.weight": "wte.weight"},
    buffers=r"h\.\d+\.attn\.(masked_)?bias",
)


def _llama(objective: str, cfg: ModelConfig) -> list[Tensor]:
    return [
        *embedding("backbone/tokens", ".embed_tokens"),
        *norm(f"{_LAYER}/attention_norm", ".layers.{}.input_layernorm"),
        *attention(f"{_LAYER}/attention", ".layers.{}.self_attn", "q_proj k_proj v_proj o_proj"),
        *norm(f"{_LAYER}/feed_forward_norm", ".layers.{}.post_attention_layernorm"),
        *linear(f"{_LAYER}/feed_forward/gate", ".layers.{}.mlp.gate_proj"),
        *linear(f"{_LAYER}/feed_forward/up", ".layers.{}.mlp.up_proj"),
        *linear(f"{_LAYER}/feed_forward/down", ".layers.{}.mlp.down_proj"),
        *norm("backbone/decoder/final_norm", ".norm"),
        *embedding("vocabulary", "lm_head"),
        *linear("classifier", "score"),
    ]


def _flat_rope(config: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """`transformers` 5 nests the rotary settings."""
    rest = {key: value for key, value in config.items() if key != "rope_parameters"}
    return rest | (config.get("rope_parameters") or {})


LLAMA = Family(
    model_type="llama",
    preset="llama",
    prefix="model.",
    classes={"LlamaForCausalLM": "causal", "LlamaForTokenClassification": "tag"},
    keys={
        "vocab_size": Key("vocab_size", 32000),
        "max_position_embeddings": Key("max_length", 2048),
        "hidden_size": Key("width", 4096),
        "num_hidden_layers": Key("num_layers", 32),
        "num_attention_heads": Key("num_heads", 32),
        "num_key_value_heads": Key("attention.kv_heads"),
        "head_dim": Key("head_size"),
        "intermediate_size": Key("feed_forward.width", 11008),
        "hidden_act": Key("feed_forward.activation", "silu", {"silu": "swiglu", "gelu_pytorch_tanh": "geglu"}),
        "rms_norm_eps": Key("norm.epsilon", 1e-6),
        "rope_theta": Key("positions.base", 10_000.0),
        "attention_bias": Key("bias", False),
        "mlp_bias": Key("bias", False),
        "tie_word_embeddings": Key("head.tied", False),
        "attention_dropout": Key("attention.dropout", 0.0),
    },
    fixed={"rope_scaling": None, "rope_type": "default", "rope_interleaved": False},
    harmless="pretraining_tp is_llama_config",
    tensors=_llama,
    copies={"lm_head.weight": "embed_tokens.weight"},
    buffers=r".*rotary_emb\.inv_freq",
    normalise=_flat_rope,
)


def _qwen3(objective: str, cfg: ModelConfig) -> list[Tensor]:
    """All their norms have one epsilon. An RMSNorm is the same if its input and its epsilon's root grow alike."""
    gain = (cfg.norm.epsilon / QK_NORM_EPSILON) ** 0.5

    def scaled(tensor: Tensor) -> Tensor:
        if not tensor.theirs.endswith(("q_proj.weight", "k_proj.weight")):
            return tensor
        return tensor._replace(to_ours=lambda array: [array.T / gain], to_theirs=lambda array: array.T * gain)

    return [
        *map(scaled, _llama(objective, cfg)),
        *norm(f"{_LAYER}/attention/query_norm", ".layers.{}.self_attn.q_norm"),
        *norm(f"{_LAYER}/attention/key_norm", ".layers.{}.self_attn.k_norm"),
    ]


QWEN3 = dataclasses.replace(
    LLAMA,
    model_type="qwen3",
    switches={"model.attention.qk_norm": True},
    classes={"Qwen3ForCausalLM": "causal"},
    keys={name: key for name, key in LLAMA.keys.items() if not name.endswith("_bias")}
    | {"head_dim": Key("head_size", 128), "max_position_embeddings": Key("max_length", 32768)},
    fixed={**LLAMA.fixed, "attention_bias": False, "use_sliding_window": False},
    harmless="layer_types max_window_layers sliding_window",  # They act only with use_sliding_window.
    tensors=_qwen3,
)
