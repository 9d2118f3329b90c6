"""Hands over to the `plait` command, which lies beside the shared library."""

import glob
import os
import re
import sys
from pathlib import Path

from ._core import FormatError
from ._hub import REPOSITORY, download

_HUB_FILE = re.compile(rf"{REPOSITORY}/(?P<file>.+\.onnx)")


def _local_path(argument: str) -> str:
    """Downloads `owner/name/file.onnx` with its external data. Other arguments stay as they are."""
    found = _HUB_FILE.fullmatch(argument)
    if not found or os.path.exists(argument):
        return argument
    name = glob.escape(found["file"])
    return str(download(argument, found["repository"], [name, f"{name}[._]data*"]) / found["file"])


def main() -> None:
    # Only a conversation needs Python, for its tokenizer and its template.
    if sys.argv[1:2] == ["chat"]:
        from .lm import _command

        sys.exit(_command.main(sys.argv[2:]))
    try:
        arguments = [_local_path(argument) for argument in sys.argv[1:]]
    except (FormatError, ModuleNotFoundError) as error:
        sys.exit(f"plait: {error}")
    os.execv(Path(__file__).with_name("plait"), ["plait", *arguments])


if __name__ == "__main__":
    main()
