"""BERT, DistilBERT, RoBERTa and XLM-R, ALBERT, ELECTRA."""

import dataclasses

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

_STACK, _LAYER = "backbone/encoder", "backbone/encoder/layer_{}"
_KEYS = {
    "vocab_size": Key("vocab_size", 30522),
    "max_position_embeddings": Key("max_length", 512),
    "type_vocab_size": Key("embedding.types", 2),
    "hidden_size": Key("width", 768),
    "num_hidden_layers": Key("num_layers", 12),
    "num_attention_heads": Key("num_heads", 12),
    "intermediate_size": Key("feed_forward.width", 3072),
    "hidden_act": Key("feed_forward.activation", "gelu", ACTIVATIONS),
    "layer_norm_eps": Key("norm.epsilon", 1e-12),
    "hidden_dropout_prob": Key("dropout", 0.1),
    "attention_probs_dropout_prob": Key("attention.dropout", 0.1),
}
_FIXED = {"position_embedding_type": "absolute", "tie_word_embeddings": True}
_WORDS = "embeddings.word_embeddings.weight"


def _classes(name: str, pretraining: str | None = None) -> dict[str, str]:
    heads = {
        "ForMaskedLM": "masked",
        "ForSequenceClassification": "classify",
        "ForTokenClassification": "tag",
        "ForQuestionAnswering": "qa",
        "Model": "none",
    }
    return {
        name + suffix: head
        for suffix, head in (heads | ({"ForPreTraining": pretraining} if pretraining else {})).items()
    }


def _common(objective: str, positions: bool = True, classifier: str = "classifier") -> list[Tensor]:
    return [
        *embedding("backbone/tokens", ".embeddings.word_embeddings"),
        *(embedding if positions else offset_positions)(f"{_STACK}/positions", ".embeddings.position_embeddings"),
        *embedding(f"{_STACK}/types", ".embeddings.token_type_embeddings"),
        *norm(f"{_STACK}/embedding_norm", ".embeddings.LayerNorm"),
        *linear("classifier", {"qa": "qa_outputs", "classify": classifier}.get(objective, "classifier")),
    ]


def _masked_head(transform: str, its_norm: str, bias: str) -> list[Tensor]:
    return [
        *linear("vocabulary/transform", transform),
        *norm("vocabulary/norm", its_norm),
        *same("vocabulary/bias", bias),
    ]


def _needs_types(cfg: ModelConfig) -> str | None:
    return None if cfg.embedding.types else "model.embedding.types is 0, where that has at least 1"


def _needs_projection(cfg: ModelConfig) -> str | None:
    same_width = cfg.embedding_width == cfg.width
    return "model.embedding.width is model.width, where that always projects" if same_width else _needs_types(cfg)


_BERT_LAYERS = [
    *attention(f"{_LAYER}/attention", ".encoder.layer.{}.attention", "self.query self.key self.value output.dense"),
    *norm(f"{_LAYER}/attention_norm", ".encoder.layer.{}.attention.output.LayerNorm"),
    *linear(f"{_LAYER}/feed_forward/up", ".encoder.layer.{}.intermediate.dense"),
    *linear(f"{_LAYER}/feed_forward/down", ".encoder.layer.{}.output.dense"),
    *norm(f"{_LAYER}/feed_forward_norm", ".encoder.layer.{}.output.LayerNorm"),
]


def _bert(objective: str, cfg: ModelConfig) -> list[Tensor]:
    return [
        *_common(objective),
        *_BERT_LAYERS,
        *_masked_head("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
        *linear("pooler/dense", ".pooler.dense"),
        *linear("relation", "cls.seq_relationship"),
    ]


BERT = Family(
    model_type="bert",
    preset="bert",
    prefix="bert.",
    classes=_classes("Bert", "masked"),
    keys=_KEYS,
    fixed=_FIXED | {"directionality": "bidi", "pooler_type": "first_token_transform"},
    harmless="pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head",
    tensors=_bert,
    objection=_needs_types,
    copies={"cls.predictions.decoder.weight": _WORDS, "cls.predictions.decoder.bias": "cls.predictions.bias"},
)


def _distilbert(objective: str, cfg: ModelConfig) -> list[Tensor]:
    return [
        *_common(objective),
        *attention(f"{_LAYER}/attention", ".transformer.layer.{}.attention", "q_lin k_lin v_lin out_lin"),
        *norm(f"{_LAYER}/attention_norm", ".transformer.layer.{}.sa_layer_norm"),
        *linear(f"{_LAYER}/feed_forward/up", ".transformer.layer.{}.ffn.lin1"),
        *linear(f"{_LAYER}/feed_forward/down", ".transformer.layer.{}.ffn.lin2"),
        *norm(f"{_LAYER}/feed_forward_norm", ".transformer.layer.{}.output_layer_norm"),
        *_masked_head("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
        *linear("pooler/dense", "pre_classifier"),
    ]


DISTILBERT = Family(
    model_type="distilbert",
    preset="bert",
    switches={"model.embedding.types": 0, "model.head.pooler": "relu"},
    prefix="distilbert.",
    classes=_classes("DistilBert"),
    keys={
        "vocab_size": Key("vocab_size", 30522),
        "max_position_embeddings": Key("max_length", 512),
        "dim": Key("width", 768),
        "n_layers": Key("num_layers", 6),
        "n_heads": Key("num_heads", 12),
        "hidden_dim": Key("feed_forward.width", 3072),
        "activation": Key("feed_forward.activation", "gelu", ACTIVATIONS),
        "dropout": Key("dropout", 0.1),
        "attention_dropout": Key("attention.dropout", 0.1),
    },
    fixed=_FIXED,
    harmless="sinusoidal_pos_embds tie_weights_",  # Sinusoids are stored like any other table.
    tensors=_distilbert,
    copies={"vocab_projector.weight": _WORDS},
)


def _roberta(objective: str, cfg: ModelConfig) -> list[Tensor]:
    classify = objective == "classify"
    return [
        *_common(objective, positions=False, classifier="classifier.out_proj"),
        *_BERT_LAYERS,
        *_masked_head("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
        *linear("pooler/dense", "classifier.dense" if classify else ".pooler.dense"),
        *(linear("pooler/unread", ".pooler.dense") if classify else []),
    ]


ROBERTA = Family(
    model_type="roberta",
    preset="roberta",
    prefix="roberta.",
    classes=_classes("Roberta"),
    keys=_KEYS | {"vocab_size": Key("vocab_size", 50265), "max_position_embeddings": Key("max_length", 512, offset=2)},
    fixed=_FIXED | {"pad_token_id": 1},  # Positions are counted from the one after it.
    tensors=_roberta,
    objection=lambda cfg: None if cfg.embedding.types == 1 else "model.embedding.types is not 1, as it is there",
    copies={"lm_head.decoder.weight": _WORDS, "lm_head.decoder.bias": "lm_head.bias"},
)
XLM_ROBERTA = dataclasses.replace(ROBERTA, model_type="xlm-roberta", classes=_classes("XLMRoberta"))


def _albert(objective: str, cfg: ModelConfig) -> list[Tensor]:
    ours, theirs = _LAYER.format(0), ".encoder.albert_layer_groups.0.albert_layers.0"
    return [
        *_common(objective),
        *linear(f"{_STACK}/projection", ".encoder.embedding_hidden_mapping_in"),
        *attention(f"{ours}/attention", f"{theirs}.attention", "query key value dense"),
        *norm(f"{ours}/attention_norm", f"{theirs}.attention.LayerNorm"),
        *linear(f"{ours}/feed_forward/up", f"{theirs}.ffn"),
        *linear(f"{ours}/feed_forward/down", f"{theirs}.ffn_output"),
        *norm(f"{ours}/feed_forward_norm", f"{theirs}.full_layer_layer_norm"),
        *_masked_head("predictions.dense", "predictions.LayerNorm", "predictions.bias"),
        *linear("pooler/dense", ".pooler"),
        *linear("relation", "sop_classifier.classifier"),
    ]


ALBERT = Family(
    model_type="albert",
    preset="albert",
    prefix="albert.",
    classes=_classes("Albert", "masked"),
    keys=_KEYS
    | {
        "vocab_size": Key("vocab_size", 30000),
        "embedding_size": Key("embedding.width", 128),
        "hidden_size": Key("width", 4096),
        "num_attention_heads": Key("num_heads", 64),
        "intermediate_size": Key("feed_forward.width", 16384),
        "hidden_act": Key("feed_forward.activation", "gelu_new", ACTIVATIONS),
    },
    fixed=_FIXED | {"num_hidden_groups": 1, "inner_group_num": 1},
    harmless="down_scale_factor gap_size net_structure_type num_memory_blocks",
    tensors=_albert,
    objection=_needs_projection,
    copies={"predictions.decoder.weight": _WORDS, "predictions.decoder.bias": "predictions.bias"},
)


def _electra(objective: str, cfg: ModelConfig) -> list[Tensor]:
    return [
        *_common(objective, classifier="classifier.out_proj"),
        *linear(f"{_STACK}/projection", ".embeddings_project"),
        *_BERT_LAYERS,
        *_masked_head("generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head.bias"),
        *linear("pooler/dense", "classifier.dense"),
        *linear("detector_hidden/dense", "discriminator_predictions.dense"),
        *linear("detector", "discriminator_predictions.dense_prediction"),
    ]


ELECTRA = Family(
    model_type="electra",
    preset="electra",
    switches={"objective.replaced_token.replacements": "uniform"},  # Their generator is a model of its own.
    prefix="electra.",
    classes=_classes("Electra", "replaced_token"),
    keys=_KEYS
    | {
        "embedding_size": Key("embedding.width", 128),
        "hidden_size": Key("width", 256),
        "num_attention_heads": Key("num_heads", 4),
        "intermediate_size": Key("feed_forward.width", 1024),
    },
    fixed=_FIXED,
    tensors=_electra,
    objection=_needs_types,
    copies={"generator_lm_head.weight": _WORDS},
)
