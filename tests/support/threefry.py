"""The generator in NumPy, and the fractions that it gives: the oracle for random numbers."""

import math

import numpy as np


def threefry(key, high, low):
    keys = [*map(int, key), int(key[0]) ^ int(key[1]) ^ 0x1BD11BDA]
    first, second = (np.array(word, np.uint32, ndmin=1) for word in np.broadcast_arrays(high, low))
    first += keys[0]
    second += keys[1]
    for group in range(1, 6):
        for rotation in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            first += second
            second = (second << rotation | second >> (32 - rotation)) ^ first
        first += keys[group % 3]
        second += (keys[(group + 1) % 3] + group) % 2**32
    return first, second


def words(key, shape):
    return [word.reshape(shape) for word in threefry(key, 0, np.arange(math.prod(shape)))]


def wide_words(key, shape):
    high, low = words(key, shape)
    return high.astype(np.uint64) << 32 | low


def inner_fraction(word):
    """Turns a word into a float32 fraction strictly between 0 and 1."""
    return ((word >> 9) + 0.5) / 2**23
