"""The fused forms of `scaled_dot_product_attention`: the CPU's, and CUDA's three."""

from typing import Any

import plait as pl
from plait import _core

from .._draws import operator_of
from .._nodes import value_of
from .table import TYPES, Call, RefusalError, lowers

_FORMS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
# The efficient form pads each row of its log-sum-exp to a multiple of this.
_PADDED_ROWS = 32


class _Arguments:
    """The forms have their arguments in different orders, and some under different names."""

    def __init__(self, call: Call, given: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = [argument.name for argument in operator_of(call.node)._schema.arguments]
        self.named = dict(zip(names, given, strict=False)) | keywords
        if self.named["dropout_p"] != 0:
            raise RefusalError("it has dropout")
        query, key, value = (self.named[name] for name in ("query", "key", "value"))
        mask = self.named.get("attn_mask", self.named.get("attn_bias"))
        self.operands = [query, key, value, *([] if mask is None else [mask])]
        self.settings = self.named["is_causal"], self.named["scale"]
        self.rows = query.shape[:-1]
        is_cuda_flash = operator_of(call.node).name().removesuffix("_backward").endswith(_FORMS[1])
        if is_cuda_flash and self.named["is_causal"] and query.shape[-2] != key.shape[-2]:
            raise RefusalError("its causal mask is aligned to the last key")


@lowers(" ".join(f"_scaled_dot_product_{form}" for form in _FORMS))
def attention(call: Call, *given: Any, **keywords: Any) -> list[Any]:
    """The result, its log-sum-exp, and on CUDA what only dropout and ragged batches would need."""
    arguments = _Arguments(call, given, keywords)
    fakes = value_of(call.node)
    unused = [
        pl.zeros(tuple(x.shape), dtype=TYPES[x.dtype]) if hasattr(x, "shape") else None
        for x in fakes[2:]
    ]
    if not call.wants(1):
        is_causal, scale = arguments.settings
        query, key, value, *mask = arguments.operands
        result = pl.scaled_dot_product_attention(
            query, key, value, *mask, is_causal=is_causal, scale=scale
        )
        return [result, None, *unused]
    result, sums = _core._attention_with_log_sum_exp(arguments.operands, *arguments.settings)
    sums = pl.reshape(sums, (*arguments.rows, *[1] * (fakes[1].ndim - 3)))
    if "efficient" in operator_of(call.node).name():
        sums = pl.pad(sums, [(0, -arguments.rows[-1] % _PADDED_ROWS)])
    return [pl.reshape(result, (*arguments.rows, result.shape[-1])), sums, *unused]


@lowers(" ".join(f"_scaled_dot_product_{form}_backward" for form in _FORMS))
def attention_backward(call: Call, *given: Any, **keywords: Any) -> list[Any]:
    arguments = _Arguments(call, given, keywords)
    if call.wants(3):
        raise RefusalError("its mask needs a gradient")
    result, sums = arguments.named["out"], arguments.named["logsumexp"][:, :, : arguments.rows[-1]]
    gradients = _core._attention_gradients(
        arguments.operands, *arguments.settings, result, sums, given[0]
    )
    return [*gradients, None][: len(value_of(call.node))]
