"""Reading a Hugging Face model: JSON and safetensors only, so nothing is unpickled and none of its code runs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from tfx_jax import sharding
from tfx_jax.data import hub
from tfx_jax.errors import UserError, require
from tfx_jax.hf import settings
from tfx_jax.models.config import ModelConfig
from tfx_jax.storage import read_json

_LONGEST_ROW, _QUESTION_ROW, _TARGET_TOKENS = 2048, 384, 256


class Checkpoint:
    """`hf:ID[@REVISION]`, or a folder."""

    def __init__(self, model: str) -> None:
        self.model, folder = model, hub.folder_of(model, weights=True)
        theirs = read_json(folder / "config.json")
        require(theirs, f"{model}: has no config.json, so it is not a `transformers` model.")
        self.family = settings.family_of(theirs, model)
        self.tokenizer = hub.read_tokenizer(folder)
        self._places = {
            self.family.canonical(name): (path, name) for path in _files(folder, model) for name in _names(path)
        }

        values = settings.read_model(self.family, theirs, set(self._places), model)
        generation = read_json(folder / "generation_config.json")
        settings.check_generation(generation, model)
        has_source = values.get("model.architecture") == "encoder_decoder"
        values |= settings.read_generation(generation or theirs, self.tokenizer, has_source, model)
        row = min(values["model.max_length"], _QUESTION_ROW if values["objective.name"] == "qa" else _LONGEST_ROW)
        if has_source:
            values["decoding.max_new_tokens"] = values["decoding.max_new_tokens"] or min(row, _TARGET_TOKENS)
        self.values: dict[str, Any] = values | {"data.tokenizer": model, "data.length": row}  # Our dotted keys.

    def read_variables(self, cfg: ModelConfig, shapes: Any, mesh: Mesh) -> dict[str, Any]:
        """The "params" that `shapes` asks for, and as "unused" whatever else the file rightly holds, such as a pooler.

        Each tensor goes to the device as it is read, so there is only ever one copy of the model.
        """
        wanted, places = flatten_dict(shapes, sep="/"), dict(self._places)
        table = {self.family.canonical(t.theirs): t for t in self.family.table(self.values["objective.name"], cfg)}
        needed = {name for name, tensor in table.items() if wanted.keys() & set(tensor.ours)}
        for copy, original in self.family.copies.items():
            if copy in places and copy not in needed:
                place = places.pop(copy)
                if not np.array_equal(_tensor(*place), _tensor(*places.setdefault(original, place))):
                    # ALBERT's files hold two output biases, and `transformers` computes with this one.
                    require(copy.endswith(".bias"), f"{self.model}: {copy} differs from {original}, its tied twin.")
                    places[original] = place
        stored = [name for name in places if not re.fullmatch(self.family.buffers, name)]
        # Only a head may go unused: a spare tensor in the backbone means that the config does not describe the file.
        unexpected = [
            n for n in stored if n not in needed and (n not in table or table[n].ours[-1].startswith("backbone/"))
        ]
        for problem, names in (("lacks", sorted(needed - places.keys())), ("has unexpected", unexpected)):
            require(not names, f"{self.model}: {problem} tensors: {', '.join(names[:8])}{'...' * (len(names) > 8)}.")

        variables: dict[str, Any] = {}
        for name in stored:
            for ours, array in zip(table[name].ours, table[name].to_ours(_tensor(*places[name])), strict=True):
                shape = wanted[ours].shape if ours in wanted else array.shape
                require(
                    array.shape == shape, f"{self.model}: {name} gives {array.shape}, but the config needs {shape}."
                )
                collection = "params" if ours in wanted else "unused"
                variables |= sharding.place({f"{collection}/{ours}": np.ascontiguousarray(array, np.float32)}, mesh)
        absent = [name for name in wanted if f"params/{name}" not in variables]
        require(not absent, f"{self.model}: has nothing for {', '.join(absent[:8])}.")
        return unflatten_dict(variables, sep="/")


def _files(folder: Path, model: str) -> list[Path]:
    if (single := folder / "model.safetensors").is_file():
        return [single]
    names = sorted(set(read_json(folder / "model.safetensors.index.json").get("weight_map", {}).values()))
    require(
        names,
        f"{model}: has no model.safetensors, and we never open pickles such as pytorch_model.bin. If you trust it, "
        "load it in `transformers` and call save_pretrained, which writes safetensors.",
    )
    absent = [name for name in names if not (folder / name).is_file()]
    require(not absent, f"{model}: lacks {', '.join(absent)}. Fetch it again.")
    return [folder / name for name in names]


def _names(path: Path) -> list[str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.keys()
    except safetensors.SafetensorError as error:
        raise UserError(f"{path}: is cut short or damaged ({error}). Delete it and fetch it again.") from None


def _tensor(path: Path, name: str) -> np.ndarray:
    # Opened anew each time, so that the pages that were read do not stay mapped.
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_tensor(name)
