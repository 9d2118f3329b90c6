import numpy as np

import plait as pl
from tests.support.cases import Case, Drawn


def attend(query, key, value, mask=None, is_causal=False, scale=None):
    if query.ndim > 2 and key.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    largest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - np.where(np.isneginf(largest), 0, largest))
    totals = weights.sum(-1, keepdims=True)
    return weights / np.where(totals == 0, 1, totals) @ value


def rotate(x, cosine, sine, interleaved=False):
    half = x.shape[-1] // 2
    ends = (
        (np.s_[..., ::2], np.s_[..., 1::2])
        if interleaved
        else (np.s_[..., :half], np.s_[..., half:])
    )
    first, second = x[ends[0]], x[ends[1]]
    rotated = np.empty_like(x)
    rotated[ends[0]] = first * cosine - second * sine
    rotated[ends[1]] = first * sine + second * cosine
    return rotated


def small(*shape):
    return Drawn(shape, -1, 1)


OPERANDS = (small(2, 5, 4), small(2, 7, 4), small(2, 7, 3))
ANGLES = (Drawn((2, 5, 6)), small(5, 3), small(5, 3))

CASES = [
    Case(
        "pl.scaled_dot_product_attention(query, key, value, is_causal=True)",
        lambda *operands: pl.scaled_dot_product_attention(*operands, is_causal=True),
        lambda *operands: attend(*operands, is_causal=True),
        OPERANDS,
        covers="flash_attention_score flash_attention_score_grad",
    ),
    Case(
        "pl.scaled_dot_product_attention(query, key, value, bias, scale=0.3)",
        lambda *operands: pl.scaled_dot_product_attention(*operands, scale=0.3),
        lambda *operands: attend(*operands, scale=0.3),
        (*OPERANDS, Drawn((5, 7))),
    ),
    Case(
        "pl.scaled_dot_product_attention(query, grouped_key, grouped_value, mask)",
        lambda *operands: pl.scaled_dot_product_attention(*operands),
        attend,
        (small(6, 5, 4), *OPERANDS[1:], Drawn((5, 7), dtype="bool")),
    ),
    Case(
        "pl.rotary_embedding(x, cosine, sine)",
        lambda *operands: pl.rotary_embedding(*operands),
        rotate,
        ANGLES,
        covers="apply_rotary_pos_emb",
    ),
    Case(
        "pl.rotary_embedding(x, cosine, sine, interleaved=True)",
        lambda *operands: pl.rotary_embedding(*operands, interleaved=True),
        lambda *operands: rotate(*operands, interleaved=True),
        ANGLES,
    ),
]
