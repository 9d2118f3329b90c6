"""Names of files on the Hugging Face hub, and the libraries of the extra."""

import importlib
from pathlib import Path
from typing import Any

from ._core import FormatError

REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"


def library(name: str) -> Any:
    """Imports a module that only `plait[lm]` installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {name}: pip install 'plait[lm]'") from error


def download(
    source: str, repository: str, wanted: list[str], ignored: list[str] | None = None
) -> Path:
    """Gives the folder that holds the files whose names match the patterns `wanted`."""
    # A mistyped path into a folder that exists is no name to send to the hub.
    owner = repository.partition("/")[0]
    if Path(owner).exists():
        raise FormatError(
            f"{source!r} is no file or folder. "
            f"To download it, work where there is no folder {owner!r}"
        )
    hub = library("huggingface_hub")
    try:
        return Path(
            hub.snapshot_download(repository, allow_patterns=wanted, ignore_patterns=ignored)
        )
    except OSError as error:
        raise FormatError(
            f"{source!r} is no file or folder here, and downloading it failed: {error}"
        ) from error
