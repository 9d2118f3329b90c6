"""Elements of less than a byte, between a byte for each and one stream of bits, lowest first."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _group_of(bits: int) -> tuple[int, int, np.dtype[Any]]:
    """The fewest elements that fill whole bytes, how many bytes, and a word that holds them."""
    total = math.lcm(bits, 8)
    return total // bits, total // 8, np.dtype("u1" if total == 8 else "<u4")


def _in_rows(data: NDArray[np.uint8], length: int) -> NDArray[np.uint8]:
    return np.pad(data, (0, -data.size % length)).reshape(-1, length)


def pack_bits(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    elements, length, word = _group_of(bits)
    groups = _in_rows(codes & (2**bits - 1), elements)
    words = np.zeros((len(groups), 1), word)
    for position in range(elements):
        words[:, 0] |= groups[:, position].astype(word) << position * bits
    return words.view(np.uint8)[:, :length].ravel()[: (codes.size * bits + 7) // 8]


def unpack_bits(data: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    elements, length, word = _group_of(bits)
    words = np.pad(_in_rows(data, length), ((0, 0), (0, word.itemsize - length))).view(word)
    fields = [(words >> position * bits) & (2**bits - 1) for position in range(elements)]
    codes: NDArray[np.uint8] = np.hstack(fields).astype(np.uint8, copy=False).ravel()[:count]
    return codes
