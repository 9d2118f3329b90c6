"""Finds a model's files, and the libraries of the extra."""

import importlib
import os
import re
from pathlib import Path
from typing import Any

from .._core import FormatError

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(/(?P<file>.+\.gguf))?")
_SPLIT_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")


def library(name: str) -> Any:
    """Imports a module that only `plait[lm]` installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"this needs {name}: pip install 'plait[lm]'") from error


def locate(source: str | os.PathLike[str], has_weights: bool = True) -> Path:
    """A path as it is, or what `owner/name` or `owner/name/file.gguf` downloads to."""
    path = Path(source).expanduser()
    found = _HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if path.exists():
        return path
    if not found or found["repository"].endswith(".gguf"):
        raise FormatError(
            f"{str(source)!r} is no file or folder, and no name on the hub such as owner/name"
        )
    # A mistyped path into a folder that exists is no name to send to the hub.
    if Path(path.parts[0]).exists():
        raise FormatError(
            f"{source!r} is no file or folder. "
            f"To download it, work where there is no folder {path.parts[0]!r}"
        )
    file = found["file"]
    patterns = ["*.json", "*.jinja", *(["model*.safetensors"] if has_weights else [])]
    hub = library("huggingface_hub")
    try:
        folder = hub.snapshot_download(
            found["repository"],
            allow_patterns=[_SPLIT_NUMBER.sub("-*", file)] if file else patterns,
            ignore_patterns=None if file else ["*/*"],
        )
    except OSError as error:
        raise FormatError(
            f"{source!r} is no file or folder here, and downloading it failed: {error}"
        ) from error
    return Path(folder, file or "")
