"""Hands over to the `plait` command, which lies beside the shared library."""

import os
import sys
from pathlib import Path


def main() -> None:
    # Only a conversation needs Python, for its tokenizer and its template.
    if sys.argv[1:2] == ["chat"]:
        from .lm import _command

        sys.exit(_command.main(sys.argv[2:]))
    os.execv(Path(__file__).with_name("plait"), ["plait", *sys.argv[1:]])


if __name__ == "__main__":
    main()
