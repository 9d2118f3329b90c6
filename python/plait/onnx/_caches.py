"""Lets a decoder's keys and values pass through NumPy and still grow in place."""

import weakref
from typing import Any

from numpy.typing import NDArray

from .. import _core
from .._arrays import to_numpy
from .._core import Tensor

# The tensor that each living view shows, by the view's identity.
_shown: dict[int, tuple[weakref.ref[Any], Tensor]] = {}


def view_cache(result: Tensor) -> NDArray[Any] | None:
    """A view of a cache that grows in place. It is read-only, since it shares its past."""
    storage = _core._cache_storage(result)
    if storage is None or result.device != "cpu":
        return None
    view = to_numpy(storage)[tuple(map(slice, result.shape))]
    key = id(view)
    _shown[key] = (weakref.ref(view, lambda _: _shown.pop(key, None)), result)
    return view


def find_cache(value: Any) -> Any:
    """The tensor behind one of those views, and any other value itself."""
    _, tensor = _shown.get(id(value), (None, None))
    is_unchanged = tensor is not None and (value.shape, value.dtype) == (tensor.shape, tensor.dtype)
    return tensor if is_unchanged else value
