"""Writing a folder that `transformers` loads."""

import dataclasses
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from tfx_jax import config
from tfx_jax.console import say
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import UserError, require
from tfx_jax.hf import settings
from tfx_jax.hf.table import Family
from tfx_jax.layers.norms import Norm
from tfx_jax.models.config import ModelConfig

_WRITES_TEXT = ("causal", "seq2seq")


class Export(NamedTuple):
    cfg: ModelConfig
    head: str  # One of the objectives in the families' `classes`.
    labels: tuple[str, ...]
    variables: dict[str, Any]
    tokenizer: Tokenizer
    decoding: DecodingConfig


def write(model: Export, out: Path) -> None:
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out}: is not empty. Give a new folder.")
    model = _with_embedding_norm_folded(model)
    family, theirs = closest_family(model)
    tensors = their_tensors(family, model, theirs["architectures"][0])
    tokenizer = model.tokenizer if model.head == "causal" else model.tokenizer.with_frames()
    roles = {"eos": tokenizer.end, "pad": theirs["pad_token_id"], "mask": tokenizer.mask, "bos": tokenizer.opening}
    roles |= {"cls": tokenizer.opening, "sep": tokenizer.end} if model.cfg.architecture == "encoder" else {}
    files = {
        "config.json": theirs,
        "tokenizer.json": json.loads(tokenizer.json),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",  # Which takes tokenizer.json as it is.
            "model_max_length": model.cfg.max_length,
            "model_input_names": ["input_ids", *["token_type_ids"] * (model.cfg.embedding.types > 1), "attention_mask"],
            **{f"{role}_token": tokenizer.backend.id_to_token(i) for role, i in roles.items() if i is not None},
        },
    }
    if model.head in _WRITES_TEXT:
        stops = [tokenizer.eos, *map(tokenizer.backend.token_to_id, model.decoding.stop_tokens)]
        ids = {name: value for name, value in theirs.items() if name.endswith("_token_id")} | {"eos_token_id": stops}
        files["generation_config.json"] = ids | settings.write_generation(model.decoding)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # So that `out` is there whole or not at all.
        folder = Path(scratch, "model")
        folder.mkdir()
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False), encoding="utf-8")
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
        shutil.copymode(folder / "config.json", folder / "model.safetensors")
        folder.rename(out)


def closest_family(model: Export) -> tuple[Family, dict[str, Any]]:
    """The first family whose config, read back, is this very model."""
    start = model.tokenizer.eos if model.cfg.start_token is None else model.cfg.start_token
    cfg, params, nearest = dataclasses.replace(model.cfg, start_token=start), model.variables["params"], None
    for family in settings.FAMILIES.values():
        classes = [name for name, head in family.classes.items() if head == model.head.replace("regress", "classify")]
        if "relation" in params:
            classes = [name for name in classes if name.endswith("ForPreTraining")]
        pad = model.tokenizer.eos if model.tokenizer.pad is None else model.tokenizer.pad
        if not classes or family.fixed.get("pad_token_id", pad) != pad:
            continue
        theirs = {"architectures": classes[:1]} | settings.write_model(family, cfg)
        theirs |= {"pad_token_id": pad, "eos_token_id": model.tokenizer.eos, "bos_token_id": model.tokenizer.opening}
        if model.head in ("classify", "regress", "tag", "qa"):
            labels = model.labels or (["score"] if model.head == "regress" else ["start", "end"])
            theirs |= {"id2label": dict(enumerate(labels)), "label2id": {name: i for i, name in enumerate(labels)}}
        differences = _differences(family, theirs, cfg, model.head, "relation" in params)
        if not differences:
            return family, theirs
        if nearest is None or len(differences) < len(nearest[1]):
            nearest = family, differences
    if nearest is None:
        raise UserError(f"`transformers` has no model with a {model.head} head like this one.")
    reasons = "; ".join(nearest[1])
    raise UserError(
        f"This model has no `transformers` equivalent. The nearest is {nearest[0].model_type}, but {reasons}."
    )


def their_tensors(family: Family, model: Export, architecture: str) -> dict[str, np.ndarray]:
    params, unused = (flatten_dict(model.variables.get(name, {}), sep="/") for name in ("params", "unused"))
    prefix = "" if model.head == "none" or architecture in family.unprefixed else family.prefix
    if model.head == "none":  # Their bare models have a pooler.
        params |= unused
    tensors, left = {}, set(params)
    for tensor in family.table(model.head.replace("regress", "classify"), model.cfg):
        if tensor.ours[-1] in params:
            parts = [
                np.asarray(found) if (found := (unused | params).get(n)) is not None else None for n in tensor.ours
            ]
            tensors[re.sub(r"^\.", prefix, tensor.theirs)] = np.ascontiguousarray(tensor.to_theirs(*parts))
            left -= set(tensor.ours)
    if generator := {name for name in left if name.startswith("generator")}:
        say("Exporting the discriminator. The generator stays in the run.")
    require(left == generator, f"`transformers` has no place for: {', '.join(sorted(left - generator)[:8])}.")
    return tensors


def _with_embedding_norm_folded(model: Export) -> Export:
    """Their decoders have no norm on embeddings. One that reads nothing but a row of the table can go into it."""
    cfg, embedding = model.cfg, model.cfg.embedding
    alone = cfg.positions.kind == "rotary" and not (embedding.types or embedding.scale or cfg.head.tied)
    if not (embedding.norm and alone and cfg.architecture == "decoder"):
        return model
    params = unflatten_dict(flatten_dict(model.variables["params"]))
    tokens, weights = params["backbone"]["tokens"], params["backbone"]["decoder"].pop("embedding_norm")
    tokens["embedding"] = Norm(cfg.norm, cfg.bias).apply({"params": weights}, tokens["embedding"])
    return model._replace(cfg=config.replace(cfg, {"embedding.norm": False}), variables={"params": params})


def _differences(family: Family, theirs: dict[str, Any], cfg: ModelConfig, head: str, relates: bool) -> list[str]:
    values = settings.read_model(
        family, theirs, {"lm_head.weight"} | ({"final_logits_bias"} if cfg.head.bias else set()), ""
    )
    model_values = {key.removeprefix("model."): value for key, value in values.items() if key.startswith("model.")}
    try:
        back = settings.effective(config.replace(ModelConfig(), model_values))
    except UserError as error:
        return [str(error)] * len(values)
    idle = [r"init\..*|.*dropout|remat.*|scan|fp8|kernel_size|dtype|norm\.momentum|attention\.dense_every"]
    idle += [r"start_token"] * (not cfg.has_source) + [r"positions\.base"] * (cfg.positions.kind != "rotary")
    idle += [r"positions\.(buckets|max_distance)"] * (cfg.positions.kind != "relative")
    idle += [r"head\.pooler"] * (head not in ("classify", "regress") and not relates)
    idle += [r"head\.(?!pooler).*"] * (head not in (*_WRITES_TEXT, "masked"))
    return [*filter(None, [family.objection(cfg)])] + [
        f"model.{key} is {value!r}, where that has {back[key]!r}"
        for key, value in settings.effective(cfg).items()
        if value != back[key] and not re.fullmatch("|".join(idle), key)
    ]
