"""Hands over to the `plait` command, which lies beside the shared library."""

import glob
import importlib
import os
import re
import sys
from pathlib import Path

from ._core import Error, FormatError
from ._hub import REPOSITORY, download

# These need Python, for their tokenizers and templates.
_PYTHON_COMMANDS = {
    "chat": "plait.lm._chat",
    "finetune": "plait.lm._finetune",
    "serve": "plait.lm._server.command",
}
_HUB_FILE = re.compile(rf"{REPOSITORY}/(?P<file>.+\.onnx)")


def _local_path(argument: str) -> str:
    """Downloads `owner/name/file.onnx` with its external data. Other arguments stay as they are."""
    found = _HUB_FILE.fullmatch(argument)
    if not found or os.path.exists(argument):
        return argument
    name = glob.escape(found["file"])
    return str(download(argument, found["repository"], [name, f"{name}[._]data*"]) / found["file"])


def _run_in_python(command: str, words: list[str]) -> int:
    """Gives the exit status."""
    try:
        importlib.import_module(_PYTHON_COMMANDS[command]).main(words)
    except (Error, UnicodeError) as error:
        print(f"plait: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        advice = f": pip install 'plait[{command}]'" if error.name and command == "serve" else ""
        print(f"plait: {error}{advice}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # Python would report the closed pipe again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        print(f"plait: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in _PYTHON_COMMANDS:
        sys.exit(_run_in_python(sys.argv[1], sys.argv[2:]))
    try:
        arguments = [_local_path(argument) for argument in sys.argv[1:]]
    except (FormatError, ModuleNotFoundError) as error:
        sys.exit(f"plait: {error}")
    os.execv(Path(__file__).with_name("plait"), ["plait", *arguments])


if __name__ == "__main__":
    main()
