import numpy as np

import plait as pl
from tests.support.cases import Case, Drawn


def hide_by_position(scores, left, right, positions, lengths):
    queries, keys = scores.shape[-2:]
    places = np.arange(queries) if positions is None else positions
    behind = places[..., None] - np.arange(keys)
    shows = (behind <= left) & (-behind <= right)
    if lengths is not None:
        shows = shows & (np.arange(keys) < lengths[..., None, None])
    return np.where(shows, scores, -np.inf)


def attend(
    query,
    key,
    value,
    mask=None,
    is_causal=False,
    scale=None,
    *,
    bias=0,
    soft_cap=None,
    left_window=np.inf,
    right_window=np.inf,
    sinks=-np.inf,
    query_positions=None,
    key_lengths=None,
):
    if query.ndim > 2 and key.ndim > 2 and 1 < key.shape[-3] < query.shape[-3]:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if soft_cap is not None:
        scores = soft_cap * np.tanh(scores / soft_cap)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    right = 0 if is_causal else right_window
    scores = hide_by_position(scores + bias, left_window, right, query_positions, key_lengths)
    sinks = np.asarray(sinks, scores.dtype)[..., None, None]
    largest = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sinks)
    shift = np.where(np.isneginf(largest), 0, largest)
    weights = np.exp(scores - shift)
    totals = weights.sum(-1, keepdims=True) + np.exp(sinks - shift)
    return weights / np.where(totals == 0, 1, totals) @ value


def attend_linearly(query, key, value, state=None, decay=None, beta=None):
    heads = max(query.shape[1], value.shape[1])
    query = np.repeat(query, heads // query.shape[1], 1) * query.shape[-1] ** -0.5
    key = np.repeat(key, value.shape[1] // key.shape[1], 1)
    if state is None:
        state = np.zeros((*key.shape[:2], key.shape[-1], value.shape[-1]))
    results = []
    for time in range(key.shape[2]):
        row, written = key[:, :, time, None], value[:, :, time, None]
        if decay is not None:
            state = state * np.exp(decay[:, :, time]).reshape(*decay.shape[:2], -1, 1)
        if beta is not None:
            written = beta[:, :, time, None, None] * (written - row @ state)
        state = state + row.mT * written
        results.append(query[:, :, time, None] @ np.repeat(state, heads // state.shape[1], 1))
    return np.concatenate(results, 2), state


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

TOKENS = (small(2, 4, 3, 5), small(2, 2, 3, 5), small(2, 2, 3, 4))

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
        "pl.scaled_dot_product_attention(query, key, value, mask, bias=bias, soft_cap=0.5)",
        lambda *x: pl.scaled_dot_product_attention(*x[:4], bias=x[4], soft_cap=0.5),
        lambda *x: attend(*x[:4], bias=x[4], soft_cap=0.5),
        (*OPERANDS, Drawn((5, 7), dtype="bool"), Drawn((2, 1, 7))),
    ),
    Case(
        "pl.scaled_dot_product_attention(query, key, value, left_window=1, right_window=2)",
        lambda *operands: pl.scaled_dot_product_attention(*operands, left_window=1, right_window=2),
        lambda *operands: attend(*operands, left_window=1, right_window=2),
        OPERANDS,
    ),
    Case(
        "pl.scaled_dot_product_attention(query, key, value, sinks=sinks)",
        lambda *x: pl.scaled_dot_product_attention(*x[:3], sinks=x[3]),
        lambda *x: attend(*x[:3], sinks=x[3]),
        (*OPERANDS, Drawn((2,))),
    ),
    Case(
        "pl.scaled_dot_product_attention(..., is_causal=True, query_positions=p, key_lengths=n)",
        lambda *x: pl.scaled_dot_product_attention(
            *x[:3], is_causal=True, query_positions=x[3], key_lengths=x[4]
        ),
        lambda *x: attend(*x[:3], is_causal=True, query_positions=x[3], key_lengths=x[4]),
        (*OPERANDS, Drawn((2, 5), -1, 8, "int64"), Drawn((2,), 3, 7, "int32")),
    ),
    Case(
        "pl.linear_attention(query, key, value)",
        lambda *operands: pl.linear_attention(*operands)[0],
        lambda *operands: attend_linearly(*operands)[0],
        TOKENS,
    ),
    Case(
        "pl.linear_attention(query, key, value, state, decay=decay, beta=beta)",
        lambda *x: pl.linear_attention(*x[:4], decay=x[4], beta=x[5]),
        attend_linearly,
        (*TOKENS, small(2, 2, 5, 4), Drawn((2, 2, 3), -1, 0), Drawn((2, 2, 3), 0, 1)),
    ),
    Case(
        "pl.rotary_angles(positions, 6, base=100)",
        lambda positions: pl.rotary_angles(positions, 6, base=100),
        lambda positions: positions[..., None] / 100 ** (np.arange(3) / 3),
        (Drawn((2, 5), 0, 9),),
        dtypes=("float32", "float64"),
    ),
    Case(
        "pl.rotary_embedding(x, cosine, sine, features=6)",
        lambda *operands: pl.rotary_embedding(*operands, features=6),
        lambda x, *angles: np.concatenate([rotate(x[..., :6], *angles), x[..., 6:]], -1),
        (Drawn((2, 5, 9)), *ANGLES[1:]),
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
