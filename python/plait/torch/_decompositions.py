"""Which of PyTorch's own decompositions bring a graph down to what Plait translates."""

import functools
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from ._foreach import foreach_decompositions
from ._lowerings import find_lowering

# Beyond those that lead to the Core ATen set.
_FURTHER = """
    _addmm_activation _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    addmv cauchy exponential geometric log_normal narrow_copy
    permute_copy rrelu_with_noise_backward special_ndtr tril_indices triu_indices unbind_copy
    upsample_bicubic2d upsample_nearest1d upsample_nearest2d upsample_nearest3d view_copy dist
"""


@functools.cache
def decompositions() -> dict[Any, Any]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    table = {**core_aten_decompositions(), **further, **foreach_decompositions()}
    return {operator: rule for operator, rule in table.items() if find_lowering(operator) is None}
