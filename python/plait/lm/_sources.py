"""Finds a model's files."""

import os
import re
from pathlib import Path

from .._core import FormatError
from .._hub import REPOSITORY, download

_HUB_NAME = re.compile(rf"{REPOSITORY}(/(?P<file>.+\.gguf))?")
_SPLIT_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")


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
    if file := found["file"]:
        return download(found[0], found["repository"], [_SPLIT_NUMBER.sub("-*", file)]) / file
    patterns = ["*.json", "*.jinja", *(["model*.safetensors"] if has_weights else [])]
    return download(found[0], found["repository"], patterns, ["*/*"])


def model_files(path: Path) -> list[Path]:
    """The files that may hold the settings and weights of the model at `path`."""
    if path.is_dir():
        return sorted([*path.glob("config.json"), *path.glob("*.safetensors")])
    whole = _SPLIT_NUMBER.sub("", path.name)
    if whole == path.name:
        return [path]
    return sorted(x for x in path.parent.iterdir() if _SPLIT_NUMBER.sub("", x.name) == whole)
