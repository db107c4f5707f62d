"""The folder of a Hugging Face model, downloaded if it is `hf:ID[@REVISION]`, and the tokenizer in it."""

from pathlib import Path
from typing import Any

import tokenizers

from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import UserError
from tfx_jax.storage import read_json

_SMALL_FILES = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "vocab.txt")
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")


def folder_of(model: str, weights: bool = False) -> Path:
    """With no network, what is in the hub's cache is used."""
    if not model.startswith("hf:"):
        return Path(model).expanduser()
    from huggingface_hub import errors, snapshot_download, utils

    class OnlyIfSlow(utils.tqdm):  # No bar for files that are in the cache.
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"delay": 1})

    repository, _, revision = model.removeprefix("hf:").partition("@")
    try:
        patterns = [*_SMALL_FILES, *_WEIGHTS * weights]
        return Path(
            snapshot_download(repository, revision=revision or None, allow_patterns=patterns, tqdm_class=OnlyIfSlow)
        )
    except Exception as error:  # Its HTTP client's own errors pass through, as from a proxy or a broken download.
        cause = error.__cause__ if isinstance(error.__cause__, errors.HfHubHTTPError) else error
    if isinstance(cause, errors.GatedRepoError):
        problem = f"is gated. Accept its terms at huggingface.co/{repository}, then run `hf auth login`."
    elif isinstance(cause, errors.RevisionNotFoundError):
        problem = f"has no revision {revision!r}. Give a branch, a tag or a commit."
    elif isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
        problem = "is not on the hub, or is private. Check the id, which reads owner/name, or run `hf auth login`."
    elif isinstance(cause, errors.HfHubHTTPError):
        problem = f"was refused by the hub (HTTP {cause.response.status_code}). Check the id, or try again later."
    elif isinstance(cause, errors.LocalEntryNotFoundError):
        problem = "is not in the cache, and the hub cannot be reached. Check the network, or give a folder."
    else:
        problem = f"could not be downloaded ({cause}). Try again."
    raise UserError(f"{model}: {problem}")


def read_tokenizer(path: Path) -> Tokenizer:
    """From a model's folder, or from a tokenizer.json itself."""
    if (file := path if path.is_file() else path / "tokenizer.json").is_file():
        return Tokenizer.from_json(file.read_bytes().decode(errors="replace"), file)
    if (file := path / "vocab.txt").is_file():
        options = read_json(path / "tokenizer_config.json")
        bert = tokenizers.BertWordPieceTokenizer(
            str(file),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )
        return Tokenizer.from_json(bert.to_str(), file)
    raise UserError(f"{path}: has neither a tokenizer.json nor a vocab.txt.")
