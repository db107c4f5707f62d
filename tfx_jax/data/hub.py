"""Files of a Hugging Face model, from the hub (`hf:ID[@REVISION]`) or a folder, and the tokenizer among them."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import UserError


def fetch(model: str, name: str) -> Path | None:
    """One of the model's files, or None if it has no such file."""
    if not model.startswith("hf:"):
        return path if (path := Path(model, name)).is_file() else None
    import huggingface_hub
    from huggingface_hub import errors

    repository, _, revision = model.removeprefix("hf:").partition("@")
    options: dict[str, Any] = dict(repo_id=repository, filename=name, revision=revision or None)
    try:
        # What is in the cache is used as it is, so that a model never changes under its user.
        known = huggingface_hub.try_to_load_from_cache(**options)
        if known is not None:
            return Path(known) if isinstance(known, str) else None
        return Path(huggingface_hub.hf_hub_download(**options))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        problem = f"is gated. Accept its terms at huggingface.co/{repository}, then run `hf auth login`."
    except errors.RevisionNotFoundError:
        problem = f"has no revision {revision!r}. Give a branch, a tag or a commit."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        problem = "is not on the hub, or is private. Check the id, which reads owner/name, or run `hf auth login`."
    except errors.LocalEntryNotFoundError:
        problem = f"{name} is not in the cache, and the hub cannot be reached. Check the network, or give a folder."
    except errors.HfHubHTTPError as error:
        problem = f"was refused by the hub (HTTP {error.response.status_code}). Check the id, or try again later."
    raise UserError(f"{model}: {problem}")


def fetch_json(model: str, name: str) -> dict[str, Any]:
    path = fetch(model, name)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise UserError(f"{path}: not JSON ({error}). It may be cut short; fetch it again.") from None


def read_tokenizer(model: str) -> Tokenizer:
    """From a model, or from the path of a tokenizer.json itself."""
    if path := Path(model) if Path(model).is_file() else fetch(model, "tokenizer.json"):
        return Tokenizer.from_json(path.read_text(encoding="utf-8", errors="replace"), path)
    if path := fetch(model, "vocab.txt"):
        options = fetch_json(model, "tokenizer_config.json")
        bert = tokenizers.BertWordPieceTokenizer(
            str(path),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )
        return Tokenizer.from_json(bert.to_str(), path)
    raise UserError(f"{model}: has neither a tokenizer.json nor a vocab.txt.")
