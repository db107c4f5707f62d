"""Their config.json and generation_config.json against our dotted keys, in both directions."""

import re
from typing import Any

from tfx_jax import config
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import UserError, require
from tfx_jax.hf.decoders import GPT2, LLAMA, QWEN3
from tfx_jax.hf.encoder_decoders import BART, T5
from tfx_jax.hf.encoders import ALBERT, BERT, DISTILBERT, ELECTRA, ROBERTA, XLM_ROBERTA
from tfx_jax.hf.table import Family, Key
from tfx_jax.models.config import ModelConfig
from tfx_jax.models.presets import PRESETS

# In the order in which export tries them.
FAMILIES = {
    family.model_type: family
    for family in (GPT2, LLAMA, QWEN3, T5, BART, ROBERTA, XLM_ROBERTA, BERT, DISTILBERT, ALBERT, ELECTRA)
}

_FIXED = {
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
    "auto_map": None,
}
_HARMLESS = re.compile(
    r"_.*|.*_token_id|(torch_)?dtype|transformers.*|architectures|model_type|use_cache|output_.*|return_dict|prefix"
    r"|initializer_range|gradient_checkpointing|task_specific_params|finetuning_task|id2label|label2id|num_labels"
    r"|problem_type|is_encoder_decoder|tokenizer_class|summary_.*|.*(classif.*|qa)_dropout.*|cache_implementation"
)
_GENERATION = {
    "num_beams": Key("beams", 1),
    "length_penalty": Key("length_penalty", 1.0),
    "early_stopping": Key("early_stopping", False, {False: "heuristic", True: "eager", "never": "exact"}),
    "no_repeat_ngram_size": Key("no_repeat_ngram", 0),
    "repetition_penalty": Key("repetition_penalty", 1.0),
    "forced_bos_token_id": Key("forced_first"),
    "forced_eos_token_id": Key("forced_last"),
    "max_new_tokens": Key("max_new_tokens"),
    "min_new_tokens": Key("min_new_tokens", 0),
    "temperature": Key("temperature"),
    "top_k": Key("top_k"),
    "top_p": Key("top_p", 1.0),
}
_GENERATION_NAMES = {*_GENERATION, "max_length", "min_length", "do_sample"}


def family_of(theirs: dict[str, Any], origin: str) -> Family:
    require(
        theirs.get("model_type") in FAMILIES,
        f"{origin}: its model_type is {theirs.get('model_type')!r}, and we have only: {', '.join(FAMILIES)}.",
    )
    return FAMILIES[theirs["model_type"]]


def read_model(family: Family, theirs: dict[str, Any], names: set[str], origin: str) -> dict[str, Any]:
    """Our keys for the model and its head, given their config and the names of their tensors."""
    theirs, fixed = family.normalise(theirs, names), _FIXED | dict(family.fixed)
    for name, value in theirs.items():
        if name in fixed:
            require(value in (fixed[name], None), f"{origin}: sets {name}={value!r}, and we have only {fixed[name]!r}.")
        elif value is not None and not (
            name in family.keys or name in _GENERATION_NAMES or name in family.harmless.split()
        ):
            require(_HARMLESS.fullmatch(name), f"{origin}: sets {name}={value!r}, an option that we do not have.")
    values = PRESETS[family.preset] | dict(family.switches) | _read(family.keys, theirs, "model.", origin)

    (architecture, *_) = theirs.get("architectures") or [next(iter(family.classes))]
    require(
        architecture in family.classes, f"{origin}: is a {architecture}, and we have only: {', '.join(family.classes)}."
    )
    require(
        theirs.get("problem_type") != "multi_label_classification",
        f"{origin}: sets problem_type=multi_label_classification, and our classifiers give one label.",
    )
    head, labels = family.classes[architecture], theirs.get("id2label") or {0: "LABEL_0", 1: "LABEL_1"}
    values["objective.name"] = head = "regress" if head == "classify" and len(labels) == 1 else head
    if head in ("classify", "tag"):
        values["objective.labels"] = [labels[i] for i in sorted(labels, key=int)]
    if not any(name.startswith(("cls.seq_relationship", "sop_classifier")) for name in names):
        values["objective.masked.pairs"] = "none"
    return values


def read_generation(theirs: dict[str, Any], tokenizer: Tokenizer, has_source: bool, origin: str) -> dict[str, Any]:
    theirs = {name: value for name, value in theirs.items() if value is not None}
    if has_source:  # These count the start token. A language model's would count the prompt, and mean nothing alone.
        theirs = {
            f"{end}_new_tokens": max(theirs[f"{end}_length"] - 1, 0)
            for end in ("min", "max")
            if f"{end}_length" in theirs
        } | theirs
    if "do_sample" in theirs and not theirs["do_sample"]:
        theirs["temperature"] = 0
    stops = theirs.get("eos_token_id", [])
    stop_ids = [i for i in (stops if isinstance(stops, list) else [stops]) if i != tokenizer.eos]
    stop_tokens = list(filter(None, map(tokenizer.backend.id_to_token, stop_ids)))
    return _read(_GENERATION, theirs, "decoding.", origin) | {"decoding.stop_tokens": stop_tokens}


def check_generation(theirs: dict[str, Any], origin: str) -> None:
    for name, value in theirs.items():
        known = value is None or name in _GENERATION_NAMES or _HARMLESS.fullmatch(name)
        require(known, f"{origin}: generation_config.json sets {name}={value!r}, an option that we do not have.")


def write_model(family: Family, cfg: ModelConfig) -> dict[str, Any]:
    """Their keys. A value that they have no word for is left out, and shows when the result is read back."""
    return {"model_type": family.model_type} | _write(family.keys, effective(cfg))


def write_generation(cfg: DecodingConfig) -> dict[str, Any]:
    theirs = {k: v for k, v in _write(_GENERATION, config.flatten(cfg)).items() if v != _GENERATION[k].default}
    if cfg.temperature:
        return theirs | {"do_sample": True}
    greedy = {name: value for name, value in theirs.items() if name not in ("temperature", "top_k", "top_p")}
    return greedy | ({} if cfg.temperature is None else {"do_sample": False})


def effective(cfg: ModelConfig) -> dict[str, Any]:
    """The model's keys, with those that follow others filled in."""
    return config.flatten(cfg) | {
        "head_size": cfg.channels_per_head,
        "encoder_layers": cfg.encoder_depth,
        "attention.kv_heads": cfg.attention.kv_heads or cfg.num_heads,
        "feed_forward.width": cfg.feed_forward.hidden_size(cfg.width),
        "embedding.width": cfg.embedding_width,
        **{
            f"{part}.dropout": cfg.dropout_or(getattr(cfg, part).dropout)
            for part in ("attention", "feed_forward", "embedding")
        },
    }


def _read(keys: Any, theirs: dict[str, Any], section: str, origin: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, key in keys.items():
        value = key.default if theirs.get(name) is None else theirs[name]
        if key.values is not None and value not in key.values:
            raise UserError(f"{origin}: sets {name}={value!r}, and we have only: {', '.join(map(str, key.values))}.")
        value = key.values[value] if key.values else value - key.offset if key.offset else value
        require(
            values.setdefault(section + key.ours, value) == value,
            f"{origin}: sets {name}={value!r}, but we have one {section}{key.ours} for the whole model.",
        )
    return values


def _write(keys: Any, ours: dict[str, Any]) -> dict[str, Any]:
    theirs = {}
    for name, key in keys.items():
        if key.values is None:
            theirs[name] = ours[key.ours] + key.offset if key.offset else ours[key.ours]
        elif words := [word for word, value in key.values.items() if value == ours[key.ours]]:
            theirs[name] = words[0]
    return theirs
