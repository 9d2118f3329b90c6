"""Hands over to the `plait` command, which lies beside the shared library."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("plait"), ["plait", *sys.argv[1:]])


if __name__ == "__main__":
    main()
