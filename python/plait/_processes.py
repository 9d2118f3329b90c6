"""What Plait does in the processes that Python starts."""

import os
import sys
import zlib

from . import _core


def start() -> None:
    os.register_at_fork(
        before=_core._prepare_fork,
        after_in_parent=lambda: _core._finish_fork(is_child=False),
        after_in_child=lambda: _core._finish_fork(is_child=True),
    )
    # A worker that imports Plait for itself inherits no random state, and all would start alike.
    if process := sys.modules.get("multiprocessing.process"):
        name = process.current_process().name
        if name != "MainProcess":
            _core.random.seed(zlib.crc32(name.encode()) + 2**32)
