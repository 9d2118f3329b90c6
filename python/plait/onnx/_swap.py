"""Puts this package in the place of `onnxruntime`, for libraries that import that themselves."""

import importlib.machinery
import importlib.metadata
import os
import sys
import warnings
from collections.abc import MutableSequence
from pathlib import Path

from ._environment import get_version_string

_NAME = "onnxruntime"
_PACKAGE = __name__.rpartition(".")[0]


def install() -> None:
    """Makes `import onnxruntime` give `plait.onnx` in this process.

    Call it before importing the libraries that use ONNX Runtime.
    """
    if _is_installed():
        return
    if sys.modules.get(_NAME) is not None:
        warnings.warn(
            "onnxruntime has been imported already, and the libraries that did so keep using it",
            stacklevel=2,
        )
    for name in [name for name in sys.modules if name.startswith(f"{_NAME}.")]:
        del sys.modules[name]
    sys.modules[_NAME] = sys.modules[_PACKAGE]


def _is_installed() -> bool:
    return sys.modules.get(_NAME) is sys.modules[_PACKAGE]


def prepare(folders: MutableSequence[str]) -> None:
    """After this, an entry in `sys.modules` is all that it takes to replace ONNX Runtime."""
    folders.append(str(_helper_folder()))
    sys.meta_path.append(_VersionFinder())


def _helper_folder() -> Path:
    """The real package's folder, whose tools are plain Python, or else the few that Plait has."""
    spec = importlib.machinery.PathFinder.find_spec(_NAME)
    return (
        Path(spec.origin).parent if spec and spec.origin else Path(__file__).with_name("_helpers")
    )


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {get_version_string()}\n"
        return fields if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _VersionFinder(importlib.metadata.DistributionFinder):
    """Libraries ask for ONNX Runtime's version to find out whether they may import it."""

    def find_spec(self, *arguments: object) -> None:
        return None

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> list[importlib.metadata.Distribution]:
        is_wanted = context is not None and context.name == _NAME and _is_installed()
        return [_Distribution()] if is_wanted else []
