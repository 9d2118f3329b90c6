"""Proxies for Python's numbers inside `jit`, which let one program serve many values.

Each keeps to formulas as long as it can. Asked for anything else, it gives its real value, and the
program is tied to that value.
"""

import operator
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core

_Method = Callable[..., Any]


def _by_value(name: str) -> _Method:
    def method(self: "_StandIn", *others: Any) -> Any:
        if any(isinstance(other, _core.Tensor) for other in others):
            return NotImplemented
        values = [other.value() if type(other) in (Size, Number) else other for other in others]
        own = self.value()
        if values and isinstance(values[0], float) and not name.startswith("__round"):
            own = float(own)
        return getattr(own, name)(*values)

    return method


class _StandIn:
    # NumPy's operators then use the methods below.
    __array_priority__ = 50

    def value(self) -> Any:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.value(), dtype=dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.value(), name)


_BY_VALUE = """
    abs bool ceil float floor format hash int pos round trunc eq ne ge gt le lt
    divmod floordiv mod pow truediv and or xor lshift rshift
    rdivmod rfloordiv rmod rpow rtruediv rand ror rxor rlshift rrshift
"""
for _name in _BY_VALUE.split():
    setattr(_StandIn, f"__{_name}__", _by_value(f"__{_name}__"))


def _on_sizes(symbol: str, name: str, *, reflected: bool = False) -> _Method:
    def method(self: "Size", other: Any) -> Any:
        if isinstance(other, float):
            return getattr(self.as_number(), name)(other)
        if not isinstance(other, int | np.integer):
            return _with_value(self, name, other)
        other = int(other) if isinstance(other, bool | np.integer) else other
        return _core._combine_sizes(symbol, *((other, self) if reflected else (self, other)))

    return method


def _with_value(stand_in: _StandIn, name: str, other: Any) -> Any:
    """For an operand that only the real number knows what to do with, such as a list."""
    if isinstance(other, _core.Tensor):
        return NotImplemented
    is_reflected = name.startswith("__r")
    function = getattr(operator, "__" + name[3:] if is_reflected else name)
    return function(other, stand_in.value()) if is_reflected else function(stand_in.value(), other)


def _comparing(test: Callable[[Any, Any], bool], name: str) -> _Method:
    by_value = _by_value(name)
    return lambda self, other: test(self, other) if _is_integer(other) else by_value(self, other)


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


class Size(_StandIn):
    """An integer that depends on the sizes of the arguments."""

    def __init__(self, formula: _core._Formula) -> None:
        self.formula = formula

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Code that asks `isinstance(size, int)` must not change its mind on the second call."""
        return int

    def value(self) -> int:
        return self.formula.value()

    def as_number(self) -> "Number":
        return Number(
            _core.full((), typing.cast(int, self), dtype="float64"), lambda: float(self.value())
        )

    def __repr__(self) -> str:
        try:
            return repr(self.value())
        except _core.ArgumentError:
            return str(self.formula)  # It depends on data.

    def __neg__(self) -> Any:
        return self * -1

    def __bool__(self) -> bool:
        return not _core._sizes_equal(self, 0)

    def __truediv__(self, other: Any) -> Any:
        return self.as_number().__truediv__(other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.as_number().__rtruediv__(other)

    __index__ = value
    __hash__ = _by_value("__hash__")
    __add__ = _on_sizes("+", "__add__")
    __radd__ = _on_sizes("+", "__radd__")
    __sub__ = _on_sizes("-", "__sub__")
    __rsub__ = _on_sizes("-", "__rsub__", reflected=True)
    __mul__ = _on_sizes("*", "__mul__")
    __rmul__ = _on_sizes("*", "__rmul__")
    __floordiv__ = _on_sizes("/", "__floordiv__")
    __rfloordiv__ = _on_sizes("/", "__rfloordiv__", reflected=True)
    __mod__ = _on_sizes("%", "__mod__")
    __rmod__ = _on_sizes("%", "__rmod__", reflected=True)
    __eq__ = _comparing(_core._sizes_equal, "__eq__")
    __ne__ = _comparing(lambda left, right: not _core._sizes_equal(left, right), "__ne__")
    __ge__ = _comparing(_core._size_at_least, "__ge__")
    __lt__ = _comparing(lambda left, right: not _core._size_at_least(left, right), "__lt__")
    __le__ = _comparing(lambda left, right: _core._size_at_least(right, left), "__le__")
    __gt__ = _comparing(lambda left, right: not _core._size_at_least(right, left), "__gt__")


def _on_numbers(name: str) -> _Method:
    def method(self: "Number", other: Any) -> Any:
        if not isinstance(other, int | float):
            return _with_value(self, name, other)
        return Number(
            getattr(self.tensor, name)(other), lambda: getattr(self.value(), name)(float(other))
        )

    return method


class Number(_StandIn):
    """A float that is an input of the program, or is computed from one. `tensor` is a float64."""

    def __init__(self, tensor: _core.Tensor, find_value: Callable[[], float]) -> None:
        self.tensor = tensor
        self._find_value = find_value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def value(self) -> float:
        return self._find_value()

    def __repr__(self) -> str:
        return repr(self.value())

    def __neg__(self) -> "Number":
        return Number(-self.tensor, lambda: -self.value())


for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "pow", "rpow"):
    setattr(Number, f"__{_name}__", _on_numbers(f"__{_name}__"))
