"""Downloads the weights that `backbone.weights` or `model` names from Hugging Face."""

from __future__ import annotations

import os
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError, RepositoryNotFoundError

# Older repositories have only pytorch_model.bin, which the trainer reads without executing pickled code.
_WEIGHT_FILE_NAMES = ("model.safetensors", "pytorch_model.bin")


def _download_config(repository: str, commit: str, file_name: str) -> None:
    """Downloads a file that specifies the architecture or the preprocessing, if the repository has it."""
    # The cache also records that a file does not exist.
    if try_to_load_from_cache(repository, file_name, revision=commit) is not None:
        return
    try:
        hf_hub_download(repository, file_name, revision=commit)
    except RemoteEntryNotFoundError:
        return
    except LocalEntryNotFoundError:
        raise RuntimeError(
            f"its {file_name}, which has the preprocessing, is not in the cache, and Hugging Face cannot be "
            "reached; check the connection, HF_ENDPOINT and HF_HUB_OFFLINE"
        ) from None


def main(request: bytes) -> bytes:
    return os.fsencode(fetch_weights(os.fsdecode(request)))


def fetch_weights(name: str) -> Path:
    """Returns the weights file of a local directory, or downloads that of OWNER/NAME[@REVISION]."""
    for file_name in _WEIGHT_FILE_NAMES:
        if (path := Path(name, file_name).expanduser()).is_file():
            return path.absolute()
    repository, _, revision = name.partition("@")
    not_found_error: Exception | None = None
    for file_name in _WEIGHT_FILE_NAMES:
        try:
            path = Path(hf_hub_download(repository, file_name, revision=revision or None))
        except RepositoryNotFoundError:
            raise ValueError(
                "Hugging Face has no such model, or access is denied; timm's names end in a tag, "
                "as in timm/resnet18.a1_in1k"
            ) from None
        except (RemoteEntryNotFoundError, LocalEntryNotFoundError) as error:
            not_found_error = not_found_error or error
        else:
            # The snapshot's directory is named after its commit.
            _download_config(repository, path.parent.name, "config.json")
            config_path = path.with_name("config.json")
            if config_path.exists() and b'"model_type"' in config_path.read_bytes():
                _download_config(repository, path.parent.name, "preprocessor_config.json")
            return path
    if isinstance(not_found_error, LocalEntryNotFoundError):
        raise RuntimeError(
            "the model is not in the cache, and Hugging Face cannot be reached; check the connection, "
            "HF_ENDPOINT and HF_HUB_OFFLINE, or pass the path of a file"
        )
    raise ValueError(
        f"the repository has no {' or '.join(_WEIGHT_FILE_NAMES)}; download its weights, and pass their path"
    )
