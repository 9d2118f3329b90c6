"""ATen's operators in Plait's, with a file for each family."""

from . import (  # noqa: F401
    attention,
    bags,
    creation,
    elementwise,
    fourier,
    histograms,
    images,
    indexing,
    layers,
    linalg,
    lu,
    norms,
    ordering,
    pooling,
    products,
    random,
    reductions,
    special,
    spectra,
    views,
)
from .table import RefusalError as RefusalError, find_lowering as find_lowering
from .translation import (
    NodeRefusedError as NodeRefusedError,
    translate as translate,
    why_not_lowered as why_not_lowered,
)
