"""Ways to run a program and to see what it does."""

import builtins
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from . import _core
from ._devices import users_frame
from ._trees import FlatFunction, split


def eval(*values: Any) -> None:
    """Computes all the tensors in `values` now, as one program."""
    _core._eval(split(values)[0])


def explain(*values: Any) -> str:
    """The kernels that computing these tensors would run, and why each value would be stored."""
    return _core._explain(split(values)[0])


def lower(function: Callable[..., Any], /, *args: Any) -> str:
    """The graph of `function` for such arguments, in `primitives()` alone, one to a line."""
    tensors, arguments = split(args)
    return _core._lower(FlatFunction(function, arguments), tensors)


def print(*values: Any, **options: Any) -> None:
    """Python's `print`, but inside `jit` it prints on each call, with the values of that call."""
    tensors, structure = split(values, _is_shown)
    _core._inspect(tensors, lambda known: builtins.print(*structure.build(known), **options))


def _is_shown(value: Any) -> bool:
    return isinstance(value, _core.Tensor) or type(value) is not value.__class__


def _users_line() -> str:
    frame = users_frame()[0]
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


@contextlib.contextmanager
def debug_nans() -> Iterator[None]:
    """Makes a NaN in any tensor built meanwhile an error that names the line that first made it.

    A NaN that a `where` discards is no error. Compiled functions run as plain ones meanwhile.
    """
    with contextlib.closing(_core._NanCheck(_users_line)):
        yield
