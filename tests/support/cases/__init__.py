"""The table of operator cases. Each module of this package has a list `CASES` for one family."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

BOOL = ("bool",)
SIGNED = ("int4", "int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
INTEGERS = SIGNED + UNSIGNED
FLOATS = ("float32", "float64", "float16", "bfloat16")
COMPLEX = ("complex64", "complex128")
STRING = ("string",)
INEXACT = FLOATS + COMPLEX
REALS = FLOATS + INTEGERS
NUMBERS = REALS + COMPLEX
ANYTHING = NUMBERS + BOOL + STRING


def numpy_type(name):
    if name == "string":
        return np.dtypes.StringDType()
    return np.dtype(getattr(ml_dtypes, name, name))


@dataclass(frozen=True)
class Drawn:
    """An argument with random elements from `low` up to `high`, of the element type under test
    unless it names its own."""

    shape: tuple = (3, 17)
    low: float = -3
    high: float = 3
    dtype: str | None = None

    def draw(self, dtype, generator):
        name = self.dtype or dtype
        if name == "bool":
            return np.asarray(generator.random(self.shape) < 0.5)
        if name == "string":
            words = np.array(["", "a", "b", 'q"\n', "naïve", "x" * 40], numpy_type(name))
            return np.asarray(generator.choice(words, self.shape), numpy_type(name))
        if name in INTEGERS:
            low = max(int(np.ceil(self.low)), 0 if name in UNSIGNED else -(2**63))
            values = generator.integers(low, max(int(np.ceil(self.high)), low + 1), self.shape)
        else:
            values = generator.uniform(self.low, self.high, (2, *self.shape))
            values = values[0] + 1j * values[1] if name in COMPLEX else values[0]
        return np.asarray(values).astype(numpy_type(name))


@dataclass(frozen=True)
class Case:
    # The operator as a user writes it, and as the docs show it.
    spelling: str
    # The function takes tensors and the oracle arrays, and each returns one or a tuple. The oracle
    # gets floats as float64, complex numbers as complex128 and int4 as int8.
    function: Callable
    oracle: Callable
    # Each argument is a Drawn, or a NumPy array to pass as it is.
    arguments: tuple = field(default_factory=lambda: (Drawn(),))
    # The first type is always tested, and the others in turn or by `make test-all`.
    dtypes: tuple = FLOATS
    # The names in listed_names.py that the case covers, separated by spaces.
    covers: str = ""
    # Whether to check the derivatives for each drawn float argument against finite differences.
    gradient: bool = True
    # A case is not traceable if a shape depends on values in a way that `jit` cannot follow.
    traceable: bool = True


def by_family():
    names = [entry.name for entry in pkgutil.iter_modules(__path__)]
    return {name: importlib.import_module(f"{__name__}.{name}").CASES for name in names}
