"""Operators that users define."""

import ctypes
import gc
import math
import re
import weakref

import numpy as np
import pytest

import plait as pl
from tests.support.checks import schedules
from tests.transforms.test_transforms import close, wrap  # noqa: F401

# ruff: noqa: F811

pytestmark = pytest.mark.portable(one_in=32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def distances(a, b):
    k = pl.reduce_axis(a.shape[1])
    return pl.compute(
        (a.shape[0], b.shape[0]), lambda i, j: pl.sum(pl.abs(a[i, k] - b[j, k]), axis=k)
    )


def product(a, b):
    k = pl.reduce_axis(a.shape[1])
    return pl.compute((a.shape[0], b.shape[1]), lambda i, j: pl.sum(a[i, k] * b[k, j], axis=k))


def smoothed(x, w):
    """A strided convolution with zeros beyond the borders."""
    k = pl.reduce_axis(w.shape[0])

    def element(i):
        at = 2 * i + k - 1
        return pl.sum(pl.where((at >= 0) & (at < x.shape[0]), x[at], 0) * w[k], axis=k)

    return pl.compute((x.shape[0] + 1) // 2, element)


def largest_stored(report):
    shapes = re.findall(r"stores +\w+ \w+\[(.*?)\]", report)
    return max(math.prod(int(size) for size in shape.split(",") if size) for shape in shapes)


@pytest.mark.parametrize(("m", "n", "depth"), [(5, 17, 3), (1, 1, 1), (2, 0, 3), (3, 2, 0)])
def test_values_and_gradients(wrap, m, n, depth):
    a, b = normal(m, depth), normal(n, depth, seed=1)
    close(wrap(distances)(pl.asarray(a), pl.asarray(b)), np.abs(a[:, None] - b).sum(2))
    for_a, for_b = wrap(pl.grad(lambda a, b: pl.sum(distances(a, b)), (0, 1)))(a, b)
    close(for_a, np.sign(a[:, None] - b).sum(1))
    close(for_b, -np.sign(a[:, None] - b).sum(0))


@pytest.mark.generated_kernels
def test_nothing_the_size_of_the_domain_is_stored():
    a, b = normal(40, 32), normal(48, 32)
    assert schedules(pl.jit(distances).explain(a, b)) == ["rows"]
    both = pl.jit(pl.value_and_grad(lambda a, b: pl.sum(distances(a, b) ** 2), (0, 1)))
    assert largest_stored(both.explain(a, b)) <= 40 * 48


@pytest.mark.generated_kernels
def test_a_sum_of_products_is_a_contraction():
    a, b = normal(40, 32), normal(32, 48)
    compiled = pl.jit(product)
    for rows in (40, 7, 20):
        np.testing.assert_allclose(compiled(a[:rows], b), a[:rows] @ b, atol=1e-4)
        assert schedules(compiled.explain(a[:rows], b)) == ["contraction"]
    assert compiled.compile_count == 2
    assert schedules(pl.explain(product(pl.asarray(a), pl.asarray(b)))) == ["contraction"]
    backward = pl.jit(lambda a, b, c: pl.vjp(product, a, b)[1](c))
    assert schedules(backward.explain(a, b, a @ b)) == ["contraction"] * 2


def test_conditions_guard_the_borders(wrap):
    w = normal(3)
    gradient = wrap(pl.grad(lambda x: pl.sum(smoothed(x, pl.asarray(w)) ** 2)))
    forward = wrap(smoothed)
    for size in (1, 2, 17, 67):
        x = normal(size)
        matrix = np.stack(
            [np.convolve(np.pad(row, 1), w[::-1], "valid")[::2] for row in np.eye(size)], 1
        )
        close(forward(pl.asarray(x), pl.asarray(w)), matrix @ x)
        close(gradient(x), 2 * matrix.T @ (matrix @ x))


def test_a_discarded_element_does_not_spoil_the_gradient(wrap):
    def ratios(x):
        return pl.sum(pl.compute(3, lambda i: pl.where(i > 0, x[i] / x[i - 1], 0)))

    close(wrap(pl.grad(ratios))(pl.asarray([1.0, 2.0, 4.0])), [-2, 0, 0.5])


def test_a_condition_may_use_its_parts_many_times(wrap):
    def delayed(x):
        def element(i):
            is_inside = i > 0
            for _ in range(64):
                is_inside = is_inside & (is_inside & (i < 3))
            return pl.where(is_inside, x[i - 1], 0)

        return pl.compute(4, element)

    close(wrap(delayed)(pl.asarray([1.0, 2.0])), [0, 1, 2, 0])


def test_the_gradient_of_a_window_needs_no_scatter_and_no_check():
    gradient = pl.jit(pl.grad(lambda x, w: pl.sum(smoothed(x, w) ** 2), (0, 1)))
    for size in (40, 50):
        assert not re.search("scatter|gather", gradient.explain(normal(size), normal(3)))


def test_a_read_that_is_not_proved_in_range_is_checked(wrap):
    x, places = pl.arange(4.0), pl.asarray([3, 7, 0])
    for element in (
        lambda i: x[i + 2],
        lambda i: x[places[i]],
        lambda i: pl.where(i > 0, x[i + 2], 0),
    ):
        with pytest.raises(
            pl.ArgumentError, match=r"index \d is out of range for an axis of size 4.*mine"
        ):
            wrap(lambda element=element: pl.compute(3, element, name="mine"))().tolist()
    guarded = wrap(lambda: pl.compute(3, lambda i: pl.where(places[i] < 4, x[places[i]], -1)))
    assert guarded().tolist() == [3, -1, 0]
    k = pl.reduce_axis(2)
    outside = wrap(lambda: pl.compute(4, lambda i: pl.where(i != 3, pl.sum(x[i + k], axis=k), -1)))
    assert outside().tolist() == [1, 3, 5, -1]


def test_any_number_of_indices(wrap):
    x = normal(2, 1, 3, 2, 2, 3)
    tensor = pl.asarray(x)
    assert (
        float(wrap(lambda: pl.compute((), lambda: tensor[1, 0, 2, 1, 0, 2]))())
        == x[1, 0, 2, 1, 0, 2]
    )
    close(wrap(lambda: pl.compute(x.shape[::-1], lambda at: tensor[at[::-1]]))(), x.T)
    close(
        wrap(lambda: pl.compute((3, 2), lambda i, j: 10 * i + j // 2 + 0.5))(),
        [[0.5] * 2, [10.5] * 2, [20.5] * 2],
    )
    close(
        wrap(lambda: pl.compute(2, lambda i: pl.softmax(tensor[i, 0, 0, 0, 0], axis=0)))(),
        pl.softmax(tensor[:, 0, 0, 0, 0], axis=1),
    )
    close(wrap(lambda: pl.compute(2, lambda i: 7))(), [7, 7])


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min"])
def test_each_reduction_over_several_axes(wrap, name):
    x = normal(3, 4, 5)
    j, k = pl.reduce_axis(4), pl.reduce_axis(5)

    def by_formula(x):
        return pl.compute(3, lambda i: getattr(pl, name)(x[i, j, k], axis=(j, k)))

    close(wrap(by_formula)(pl.asarray(x)), getattr(np, name)(x, axis=(1, 2)))
    expected = pl.grad(lambda x: pl.sum(getattr(pl, name)(x, axis=(1, 2))))(x)
    close(wrap(pl.grad(lambda x: pl.sum(by_formula(x))))(x), expected)


def test_formulas_nest_and_call_compiled_functions(wrap):
    x = pl.asarray(normal(4, 5))
    both = pl.jit(lambda value: (value * 2, value + 1))
    j, k = pl.reduce_axis(4), pl.reduce_axis(5)
    close(wrap(lambda: pl.max(pl.sum(x[j, k], axis=k), axis=j))(), pl.max(pl.sum(x, axis=1)))
    nested = wrap(
        lambda: pl.compute(4, lambda i: pl.sum(pl.compute(5, lambda j: math.prod(both(x[i, j])))))
    )
    close(nested(), pl.sum(2 * x * (x + 1), axis=1))
    with pytest.raises(pl.ArgumentError, match="reduce axis that nothing reduces"):
        pl.compute(4, lambda i: x[i, k]).tolist()
    with pytest.raises(pl.ArgumentError, match="not a reduce axis"):
        pl.sum(x, axis=pl.asarray(0))


MAPS = {
    "window": lambda i, j: (i + j - 1,),
    "strided": lambda i, j: (3 * i - 2 * j,),
    "divided": lambda i, j: ((5 * i + j) // 3,),
    "wrapped": lambda i, j: ((i + 2 * j) % 7,),
    "quadratic": lambda i, j: (i * j - 2,),
    "looked up": lambda i, j: (pl.asarray([5, -1, 5, 9])[i] - j,),
}


@pytest.mark.parametrize("name", MAPS)
def test_reindex_and_its_reduction_are_each_others_gradient(wrap, name):
    index_map = MAPS[name]
    x, y = normal(7), normal(4, 5)
    places = np.array([[int(index_map(i, j)[0]) for j in range(5)] for i in range(4)])
    inside = (places >= 0) & (places < 7)
    read = np.where(inside, x[places % 7], 0)
    summed, largest = np.zeros(7), np.full(7, -np.inf)
    np.add.at(summed, places[inside], y[inside])
    np.maximum.at(largest, places[inside], y[inside])
    close(wrap(lambda x: pl.reindex(x, (4, 5), index_map, fill=9))(x), np.where(inside, read, 9))
    close(wrap(lambda y: pl.reindex_reduce(y, 7, index_map))(y), summed)
    close(wrap(lambda y: pl.reindex_reduce(y, 7, index_map, reduction="max"))(y), largest)
    close(wrap(pl.grad(lambda x: pl.sum(pl.reindex(x, (4, 5), index_map) * y)))(x), summed)
    close(wrap(pl.grad(lambda y: pl.sum(pl.reindex_reduce(y, 7, index_map) * x)))(y), read)


def test_scalar_functions_fuse_and_differentiate(wrap):
    libm = ctypes.CDLL("libm.so.6")
    libm.hypot.argtypes, libm.hypot.restype = [ctypes.c_double] * 2, ctypes.c_double
    hypot = pl.register_scalar_function(
        'hy"pot\n', libm.hypot, partials=lambda x, y: (x / hypot(x, y), y / hypot(x, y))
    )
    logarithm = pl.register_scalar_function("logarithm", math.log)
    x = np.arange(1.0, 68, dtype=np.float32)
    tensor = pl.asarray(x)
    close(
        wrap(lambda: pl.compute(67, lambda i: logarithm(hypot(tensor[i], 2))))(),
        np.log(np.hypot(x, 2)),
    )
    close(wrap(pl.grad(lambda x: pl.sum(hypot(x, 2))))(x), x / np.hypot(x, 2))
    with pytest.raises(ValueError, match="domain"):
        wrap(logarithm)(-tensor).tolist()
    with pytest.raises(pl.UnsupportedError, match="without a derivative"):
        pl.grad(logarithm)(1.0)


def test_a_scalar_function_is_linked_by_name():
    for factor in (2, 3):
        scaled = pl.register_scalar_function("scaled", lambda x, factor=factor: x * factor)
        result = scaled(pl.ones(4)) + 1
        assert schedules(pl.explain(result)) == ["rows"]
        assert result.tolist() == [factor + 1] * 4


def test_functions_on_whole_tensors(wrap):
    seen = []

    def gemm(a, b, *, alpha, transposed, label, rounds):
        seen.append((alpha, transposed, label, rounds))
        return alpha * a @ (b.T if transposed else b), np.asarray(a.size)

    operator = pl.register_function(
        "gemm",
        gemm,
        shape_rule=lambda a, b, **_: [(a.dtype, (a.shape[0], b.shape[0])), (pl.int64, ())],
        backward=lambda inputs, results, cotangents, alpha, **_: (
            alpha * cotangents[0] @ inputs[1],
            None,
        ),
    )

    def function(a, b):
        return operator(a + 1, b, alpha=0.5, transposed=True, label='"', rounds=3)

    compiled = wrap(function)
    b = normal(4, 3)
    for rows in (2, 5, 1):
        a = normal(rows, 3)
        result, count = compiled(pl.asarray(a), b)
        close(result, 0.5 * (a + 1) @ b.T)
        assert int(count) == rows * 3
    assert [type(value) for value in seen[0]] == [float, bool, str, int]
    close(wrap(pl.grad(lambda a: pl.sum(function(a, b)[0])))(a), 0.5 * b.sum(0, keepdims=True))
    close(wrap(pl.vmap(function, (0, None)))(np.stack([a, -a]), b)[0][1], 0.5 * (1 - a) @ b.T)
    with pytest.raises(pl.ArgumentError, match="its shape rule says"):
        operator(a, normal(3, 5), alpha=1.0, transposed=False, label="", rounds=0)[0].tolist()


@pytest.mark.parametrize("is_native", [False, True], ids=["python", "c"])
def test_a_replaced_scalar_function_lives_until_its_last_call_ends(is_native):
    was_alive = []

    def first(x):
        pl.register_scalar_function("replaced", abs)
        was_alive.append(reference() is not None)
        return 2 * x

    reference = weakref.ref(first)
    if is_native:
        first = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(first)
    function = pl.jit(pl.register_scalar_function("replaced", first), threads=1)
    del first
    x = np.full(17, -1, np.float32)
    assert function(x).tolist() == [-2] * 17
    assert was_alive == [True] * 17
    gc.collect()
    assert reference() is None
    assert function(x).tolist() == [1] * 17
