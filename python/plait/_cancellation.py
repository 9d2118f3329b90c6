"""Stopping the work of another thread."""

import contextlib
from collections.abc import Iterator

from . import _core


class Cancellation:
    """A flag with which one thread stops what others compile or run inside `watch`."""

    def __init__(self) -> None:
        self._flag = _core._Cancellation()

    def cancel(self) -> None:
        """Has the calls that watch it raise CancelledError, now and later."""
        self._flag.cancel()

    @property
    def is_cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._flag.is_cancelled

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        """Lets it stop this thread's calls. One that is stopped leaves all state as it was."""
        with contextlib.closing(_core._CancellationScope(self._flag)):
            yield
