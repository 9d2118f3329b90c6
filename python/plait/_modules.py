"""How modules are copied, pickled and printed. These are methods of `nn.Module`."""

import functools
import reprlib
import textwrap
from typing import Any

from . import _core
from ._core import Tensor, nn
from ._wrong_arguments import signatures_of


def _layer_type(module_type: type) -> Any:
    """The class of the extension that a module's class is, or derives from."""
    return next(base for base in module_type.__mro__ if getattr(nn, base.__name__, None) is base)


def _arguments_of(module: nn.Module) -> dict[str, Any]:
    values = vars(module).get("_arguments")
    if values is None or _layer_type(type(module)) in (nn.Module, nn.Sequential):
        return {}
    names = list(signatures_of(_layer_type(type(module)).__init__)[0].parameters)[1:]
    return dict(zip(names, values, strict=True))


def rebuild(module_type: Any, arguments: dict[str, Any]) -> Any:
    """A module whose own constructor has not run. Its first weights are never computed."""
    module = module_type.__new__(module_type)
    # Tracing leaves the random state as it was.
    _core._eval_shape(lambda _: _layer_type(module_type).__init__(module, **arguments) or [], [])
    return module


def reduce(module: nn.Module) -> tuple[Any, ...]:
    state = dict(vars(module)), nn._own_state(module), module.training
    return rebuild, (type(module), _arguments_of(module)), state


def restore(module: nn.Module, state: tuple[dict[str, Any], dict[str, Tensor], bool]) -> None:
    attributes, own, is_training = state
    for name, value in (attributes | own).items():
        *path, last = name.split(".") if name in own else [name]
        setattr(functools.reduce(getattr, path, module), last, value)
    nn._set_own_training(module, is_training)


def _entry(value: Any) -> str | None:
    """How an attribute is shown, if it holds anything of the model."""
    if isinstance(value, Tensor):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, nn.Module):
        return repr(value)
    if isinstance(value, list | tuple | dict):
        inner = _entries(value if isinstance(value, dict) else dict(enumerate(value)))
        return f"[{inner}]" if inner else None
    return None


def _entries(named: dict[Any, Any], *, shows_functions: bool = False) -> str:
    shown = {
        name: _entry(value) or (shows_functions and getattr(value, "__name__", None))
        for name, value in named.items()
    }
    lines = "".join(f"{name}: {entry}\n" for name, entry in shown.items() if entry)
    return "\n" + textwrap.indent(lines, "  ") if lines else ""


@reprlib.recursive_repr()
def represent(module: nn.Module) -> str:
    given = _arguments_of(module)
    settings = ", ".join(f"{name}={value!r}" for name, value in given.items() if name != "dtype")
    own = nn._own_state(module)
    attributes = {name: value for name, value in vars(module).items() if name not in own}
    inner = _entries(attributes, shows_functions=isinstance(module, nn.Sequential))
    return f"{type(module).__name__}({settings}{inner})"
