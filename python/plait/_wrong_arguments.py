"""One sentence for a call of the extension whose arguments fit none of its signatures."""

import ast
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ._core import Tensor
from ._dtypes import type_name

_Parameter = inspect.Parameter


def signatures_of(function: Any) -> list[inspect.Signature]:
    """The annotations are text, and each default is None."""
    return [_parse(overload[0]) for overload in function.__nb_signature__]


def _parse(source: str) -> inspect.Signature:
    # A backslash and a number stand for a default that is kept elsewhere.
    definition: Any = ast.parse(source.replace("\\=", "").replace("\\", "") + ": ...").body[0]
    found = definition.args
    positional = [*found.posonlyargs, *found.args]
    optional = positional[len(positional) - len(found.defaults) :] + [
        name for name, default in zip(found.kwonlyargs, found.kw_defaults, strict=True) if default
    ]
    groups = [
        (found.posonlyargs, _Parameter.POSITIONAL_ONLY),
        (found.args, _Parameter.POSITIONAL_OR_KEYWORD),
        ([found.vararg], _Parameter.VAR_POSITIONAL),
        (found.kwonlyargs, _Parameter.KEYWORD_ONLY),
        ([found.kwarg], _Parameter.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [
            _Parameter(
                name.arg,
                kind,
                default=None if name in optional else _Parameter.empty,
                annotation=ast.unparse(name.annotation) if name.annotation else "",
            )
            for names, kind in groups
            for name in filter(None, names)
        ]
    )


def _is_integer(value: Any) -> bool:
    return hasattr(value, "__index__") and np.ndim(value) == 0


def _are_integers(value: Any) -> bool:
    return _is_integer(value) or (isinstance(value, list | tuple) and all(map(_is_integer, value)))


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray | np.generic | numbers.Number)


def _is_dtype(value: Any) -> bool:
    try:
        return value is not None and type_name(value) != "object"
    except TypeError:
        return False


_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "TensorLike": ("a tensor, an array or a number", _is_tensor),
    "TensorLike | complex": ("a tensor, an array or a number", _is_tensor),
    "collections.abc.Sequence[TensorLike]": (
        "a list of tensors",
        lambda value: isinstance(value, list | tuple) and all(map(_is_tensor, value)),
    ),
    "ShapeLike": ("a shape", lambda value: _are_integers(value) or isinstance(value, Tensor)),
    "int | collections.abc.Sequence[int]": ("an integer or a tuple of them", _are_integers),
    "numpy.typing.DTypeLike": ("an element type", _is_dtype),
    "typing.SupportsIndex": ("an integer", _is_integer),
    "int": ("an integer", _is_integer),
    "float": ("a number", lambda value: isinstance(value, numbers.Real)),
    "bool": ("True or False", lambda value: isinstance(value, bool)),
    "str": ("a string", lambda value: isinstance(value, str)),
}


def _described(value: Any) -> str:
    if isinstance(value, Tensor | np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    is_short = isinstance(value, str | int | float | None) and len(repr(value)) < 40
    return repr(value) if is_short else f"a {type(value).__name__}"


def _complaint(signature: inspect.Signature, args: Sequence[Any], kwargs: Any) -> str | None:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        named = [x.name for x in signature.parameters.values() if x.kind == x.KEYWORD_ONLY]
        is_surplus = named and str(error).startswith("too many")
        return f"{error}: give {', '.join(named)} by keyword" if is_surplus else str(error)
    for name, value in bound.arguments.items():
        annotation = signature.parameters[name].annotation
        expected, fits = _KINDS.get(annotation.removesuffix(" | None"), ("", lambda _: True))
        if not fits(value) and not (value is None and annotation.endswith(" | None")):
            remedy = ": convert it with asarray" if fits is _is_tensor and _is_list(value) else ""
            return f"{name} must be {expected}, not {_described(value)}{remedy}"
    return None


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def explain(
    error: TypeError, function: Any, values: list[Any], keywords: tuple[str, ...]
) -> str | None:
    """The last of `values` came by keyword. Gives None for an error of another cause."""
    if not str(error).startswith(f"{function.__name__}(): incompatible function arguments"):
        return None
    count = len(values) - len(keywords)
    args, kwargs = values[:count], dict(zip(keywords, values[count:], strict=True))
    name = function.__qualname__.removesuffix(".__init__")
    # The first signature is the usual one.
    if complaint := _complaint(signatures_of(function)[0], args, kwargs):
        return f"{name}: {complaint}"
    given = [*map(_described, args), *(f"{key}={_described(x)}" for key, x in kwargs.items())]
    return f"{name} cannot take ({', '.join(given)}): help() shows what it can"
