"""A decoder's past and present, which grow in place once they are fed back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from tests.support.onnx_graphs import load
from tests.support.onnx_text import floats, parse

pytestmark = pytest.mark.portable(one_in=8)

DECODER = """
    decoder (float[b, 3, n, 8] x, float[b, 3, p, 8] keys, float[b, 3, 8, p] flipped, int64 row)
        => (y, more_keys, more_flipped, chosen) {
        more_keys = Concat <axis = 2> (keys, x)
        columns = Transpose <perm = [0, 1, 3, 2]> (x)
        more_flipped = Concat <axis = 3> (flipped, columns)
        scores = MatMul (x, more_flipped)
        weights = Softmax (scores)
        y = MatMul (weights, more_keys)
        chosen = Gather <axis = 2> (more_keys, row)
    }
"""


def token(number, length=1):
    return floats(2, 3, length + number % 7, 8)[:, :, :length] + np.float32(number / 100)


def attend(x, keys):
    scores = x.astype(float) @ keys.swapaxes(2, 3)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ keys


def empty_past():
    return np.zeros((2, 3, 0, 8), np.float32), np.zeros((2, 3, 8, 0), np.float32)


@pytest.fixture(scope="module")
def session():
    return plait.onnx.InferenceSession(parse(DECODER).SerializeToString())


def step(session, x, past, row=0):
    feed = {"x": x, "keys": past[0], "flipped": past[1], "row": np.array(row)}
    y, keys, flipped, _ = session.run(None, feed)
    np.testing.assert_array_equal(keys, np.concatenate([past[0], x], 2))
    np.testing.assert_array_equal(flipped, keys.swapaxes(2, 3))
    np.testing.assert_allclose(y, attend(x, keys), rtol=1e-4, atol=1e-5)
    return keys, flipped


def warm(session):
    past = empty_past()
    for number in range(3):
        past = step(session, token(number, 2), past)
    return past


@pytest.mark.cpu_only("NumPy's view of a cache on a device is a copy")
def test_a_long_text_is_copied_only_a_few_times(session):
    past, copies = empty_past(), 0
    for number in range(400):
        present = step(session, token(number), past)
        copies += present[0].ctypes.data != past[0].ctypes.data
        past = present
    assert copies <= 5


@pytest.mark.generated_kernels
def test_a_cache_grows_in_place_beside_a_size_from_data():
    graph = DECODER.replace("chosen = Gather <axis = 2> (more_keys, row)", "chosen = NonZero (y)")
    model = load(parse(graph))
    keys, flipped = empty_past()
    tokens = [token(number) * (number > 0) for number in range(12)]
    for count, x in enumerate(tokens, 1):
        y, keys, flipped, chosen = model(x=x, keys=keys, flipped=flipped, row=0).values()
        expected = attend(x, np.concatenate(tokens[:count], 2))
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)
        np.testing.assert_array_equal(chosen, np.nonzero(np.asarray(y)))
    assert plait._core._cache_storage(keys).shape[2] > len(tokens)
    np.testing.assert_array_equal(flipped, np.concatenate(tokens, 2).swapaxes(2, 3))


def test_a_cache_that_grows_by_a_size_from_data_is_copied():
    graph = """g (float[p, 8] past, float[n, 8] x, bool[n] keep) => (present) {
        kept = Compress <axis = 0> (x, keep)
        present = Concat <axis = 0> (past, kept)
    }"""
    model, x = load(parse(graph)), floats(3, 8)
    past = expected = x[:0]
    for keep in np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1], [0, 1, 0]], bool):
        past = model(past=past, x=x, keep=keep)["present"]
        expected = np.concatenate([expected, x[keep]])
        np.testing.assert_array_equal(past, expected)


@pytest.mark.result_rule
def test_a_past_that_is_fed_twice_gives_two_presents(session):
    past = warm(session)
    first = step(session, token(5), past)
    kept = [array.copy() for array in (*past, *first)]
    step(session, token(7), step(session, token(6), past))
    step(session, token(8), first)
    for array, before in zip((*past, *first), kept, strict=True):
        np.testing.assert_array_equal(array, before)


def test_threads_may_continue_one_past(session):
    past = warm(session)
    with ThreadPoolExecutor(8) as pool:
        presents = list(pool.map(lambda n: step(session, token(n), past), range(32)))
    for number, (keys, _) in enumerate(presents):
        np.testing.assert_array_equal(keys[:, :, -1:], token(number))


def test_a_past_may_be_cut_reordered_or_replaced_in_part(session):
    keys, flipped = warm(session)
    step(session, token(1), (keys[:, :, :4], flipped[..., :4]))
    step(session, token(2), (keys[::-1], flipped[::-1]))
    step(session, token(3), (keys, flipped.copy()))
    step(session, token(4), (keys.copy(), flipped))
    step(session, token(5, 300), (keys, flipped))


def test_a_failed_call_leaves_the_past_as_it_was(session):
    past = warm(session)
    with pytest.raises(plait.ArgumentError, match="out of range"):
        step(session, token(1), past, row=99)
    step(session, token(2), past)


@pytest.mark.cpu_only("NumPy's view of a cache on a device is a copy")
def test_only_a_present_that_shares_its_memory_is_read_only(session):
    first = step(session, token(0), empty_past())
    assert first[0].flags.writeable
    assert first[0].flags.c_contiguous
    with pytest.raises(ValueError, match="read-only"):
        step(session, token(1), first)[0][...] = 0
    copied = step(session, token(2), [array.copy() for array in warm(session)])
    assert copied[0].flags.writeable


@pytest.mark.generated_kernels
def test_tensors_grow_too_and_remain_ordinary_tensors():
    model = load(parse(DECODER))
    keys, flipped = empty_past()
    tokens = [token(number) for number in range(6)]
    for x in tokens:
        _, keys, flipped, _ = model(x=x, keys=keys, flipped=flipped, row=0).values()
    expected = np.concatenate(tokens, 2)
    assert plait._core._cache_storage(keys).shape[2] > 6
    np.testing.assert_array_equal(np.asarray(keys * 2), expected * 2)
    other = load(parse("g (float[b, 3, n, 8] x) => (y) { y = Neg (x) }"))
    np.testing.assert_array_equal(np.asarray(other(x=keys)["y"]), -expected)
    assert model.compile_count == 1


def test_a_cache_may_come_back_as_another_input():
    graph = """g (float[m, p] a, float[q, n] b, float[m, 1] x, float[1, n] y) => (c, d) {
        c = Concat <axis = 1> (a, x)
        d = Concat <axis = 0> (b, y)
    }"""
    model = load(parse(graph))
    a, b = floats(2, 3), floats(4, 5)
    expected = [a, b]
    for number in range(6):
        if number == 3:
            a, b, expected = b, a, expected[::-1]
        x, y = floats(a.shape[0], 1), floats(1, b.shape[1])
        a, b = model(a=a, b=b, x=x, y=y).values()
        expected = [np.hstack([expected[0], x]), np.vstack([expected[1], y])]
    np.testing.assert_array_equal(np.asarray(a), expected[0])
    np.testing.assert_array_equal(np.asarray(b), expected[1])
