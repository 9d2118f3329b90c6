"""Lazy tensors: what they compile, what they hold on to, and how they meet NumPy."""

import concurrent.futures
import copy
import gc
import pickle
import resource

import numpy as np
import pytest

import plait as pl
from tests.support import cases
from tests.support.checks import schedules

pytestmark = pytest.mark.portable(one_in=32)


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("name", cases.ANYTHING)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_every_element_type_makes_the_round_trip(name, shape):
    array = cases.Drawn(shape).draw(name, np.random.default_rng(0))
    tensor = pl.asarray(array)
    assert tensor.dtype == getattr(pl, name) == array.dtype
    assert (tensor.shape, tensor.ndim, tensor.size) == (shape, len(shape), array.size)
    for same in (
        tensor,
        pickle.loads(pickle.dumps(tensor)),
        copy.copy(tensor),
        pl.jit(lambda x: x)(tensor),
    ):
        assert np.asarray(same).dtype == array.dtype
        assert same.tolist() == array.tolist()


def test_python_values_get_the_default_types():
    values = [True, 1, 1.5, 1j, "a", [[1, 2.5]], [np.float64(1)], [pl.ones(2), pl.zeros(2)], []]
    names = [
        "bool",
        "int64",
        "float32",
        "complex64",
        "string",
        "float32",
        "float64",
        "float32",
        "float32",
    ]
    assert [pl.asarray(value).dtype for value in values] == [getattr(pl, name) for name in names]
    assert pl.asarray(0.1, dtype=pl.float64).item() == 0.1


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([[1], [2, 3]], "inhomogeneous"),
        (np.zeros(2, "datetime64[s]"), "no element type"),
        (np.ma.array([1, 2], mask=[0, 1]), "masked"),
        (object(), "no element type"),
        (2**70, "no element type"),
    ],
)
def test_what_is_no_array_is_refused(value, words):
    with pytest.raises(pl.ArgumentError, match=words):
        pl.asarray(value)


def test_odd_layouts_give_the_same_tensor():
    plain = np.arange(12, dtype=np.float32).reshape(3, 4)
    unaligned = np.frombuffer(b"\0" + plain.tobytes(), np.float32, offset=1).reshape(3, 4)
    for odd in (
        np.asfortranarray(plain),
        plain.astype(">f4"),
        np.repeat(plain, 2, 1)[:, ::2],
        unaligned,
    ):
        assert (pl.asarray(odd) + 0).tolist() == plain.tolist()
        with pytest.raises(ValueError, match="copy=False"):
            pl.asarray(odd, copy=False)


@pytest.mark.result_rule
def test_a_value_never_changes():
    array = np.ones(5, np.float32)
    x = pl.asarray(array)
    y = x + 1
    view = np.asarray(x)
    array[:] = 0
    x += 5
    x[0] = 9
    assert (y.tolist(), view.tolist(), x.tolist()) == ([2] * 5, [1] * 5, [9, 6, 6, 6, 6])
    assert not view.flags.writeable


def test_memory_is_shared_on_request():
    array = np.arange(6.0).reshape(2, 3)
    for shared in (pl.asarray(array, copy=False), pl.from_dlpack(array)):
        assert np.shares_memory(np.asarray(shared), array)
    assert not np.shares_memory(np.asarray(pl.from_dlpack(array, copy=True)), array)
    assert pl.from_dlpack(array.T).tolist() == array.T.tolist()
    result = pl.asarray(array) * 2
    assert np.shares_memory(np.from_dlpack(result), np.asarray(result))
    assert not np.shares_memory(np.from_dlpack(result, copy=True), np.asarray(result))
    half = pl.astype(result, pl.bfloat16)
    assert pl.from_dlpack(half).dtype == pl.bfloat16
    assert pl.from_dlpack(half).tolist() == result.tolist()


def test_shared_memory_outlives_its_array():
    pending = pl.from_dlpack(np.full(1 << 20, 3.0)) + 1
    gc.collect()
    assert float(pl.mean(pending)) == 4


def test_tensors_print_as_numpy_does():
    for array in (
        np.arange(6.0).reshape(2, 3),
        np.arange(5000),
        np.array(True),
        np.array([1 + 2j]),
    ):
        assert str(pl.asarray(array)) == str(array)
    assert repr(pl.asarray([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int64)"
    assert f"{pl.asarray(2.0) / 3:.2f}" == "0.67"


def test_python_protocols():
    x = pl.asarray([[1, 2], [3, 4]])
    assert (len(x), [row.tolist() for row in x], [5, 6][x[0, 0]]) == (2, [[1, 2], [3, 4]], 6)
    assert isinstance(np.ones(2) + x, pl.Tensor)
    assert (3 in x, 5 in x, round(x[0, 1] / 3, 2)) == (True, False, 0.67)
    assert x.__array_namespace__() is pl
    assert pl.__array_namespace_info__().dtypes(kind="real floating") == {
        "float32": pl.float32,
        "float64": pl.float64,
    }
    with pytest.raises(pl.ArgumentError, match="not one value"):
        bool(x)
    with pytest.raises(pl.ArgumentError, match="no device"):
        pl.zeros(2, device="tpu")


def test_a_shape_error_comes_from_the_line_that_builds_the_operator():
    with pytest.raises(pl.ArgumentError, match=r"f32\[2, 3\].*f32\[4\]"):
        pl.ones((2, 3)) + pl.ones(4)


@pytest.mark.generated_kernels
def test_operators_fuse():
    x = pl.asarray(np.ones((8, 40), np.float32))
    assert schedules(pl.explain(pl.sum(pl.tanh(x * 2 + 1) ** 2, axis=1))) == ["rows"]


@pytest.mark.generated_kernels
def test_an_intermediate_that_is_held_is_not_expanded():
    x = pl.arange(20_000, dtype=pl.float32)
    pl.eval(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    differences = x[:, None] - x[None, :]
    assert float(pl.max(differences)) == 19_999
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000


@pytest.mark.generated_kernels
def test_a_slice_computes_only_what_it_shows():
    scaled = pl.register_scalar_function("counted", lambda x: seen.append(x) or 2 * x)
    seen = []
    assert (scaled(pl.asarray(np.arange(1000.0)))[5:7].tolist(), seen) == ([10, 12], [5, 6])


def compiles_after_warming_up(step, rounds=30, warm=3):
    for number in range(warm):
        step(number)
    before = pl.compile_count()
    for number in range(warm, rounds):
        step(number)
    return pl.compile_count() - before


def test_new_values_numbers_and_offsets_compile_nothing():
    data = np.arange(400.0, dtype=np.float32).reshape(100, 4)
    x = pl.asarray(data)

    def step(n):
        result = pl.where(x[n : n + 5] > n, x[n] * (n + 0.5), n) + pl.asarray(data[:5] + n)
        expected = np.where(data[n : n + 5] > n, data[n] * (n + 0.5), n) + (data[:5] + n)
        np.testing.assert_allclose(result, expected)

    assert compiles_after_warming_up(step, warm=1) == 0


@pytest.mark.parametrize("in_place", [False, True])
def test_an_eager_training_loop_settles(in_place):
    x = pl.asarray(np.random.default_rng(0).normal(size=(16, 3)))
    state = {"w": pl.zeros(3, dtype=pl.float64), "losses": []}

    def step(n):
        loss, gradient = pl.value_and_grad(lambda w: pl.mean((x @ w - x[:, 0]) ** 2))(state["w"])
        if in_place:
            state["w"] -= gradient * (0.3 / (1 + 0.01 * n))
        else:
            state["w"] = state["w"] - gradient * (0.3 / (1 + 0.01 * n))
        state["losses"].append(float(loss))

    assert compiles_after_warming_up(step, rounds=200, warm=4) == 0
    assert state["losses"][-1] < 1e-10


@pytest.mark.cpu_only("a mock keeps each upload in the host's memory until something waits")
@pytest.mark.parametrize("in_place", [False, True])
def test_memory_stays_flat_with_a_total_that_nobody_reads(in_place):
    batch = np.ones(1 << 18, np.float32)
    total = pl.zeros(())
    marks = []
    for n in range(400):
        loss = pl.mean(pl.asarray(batch) * n)
        if in_place:
            total += loss
        else:
            total = total + loss
        marks.append((resident_bytes(), pl.compile_count()))
    assert float(total) == 399 * 200
    assert max(marks)[0] - marks[0][0] < (30e6 if in_place else 120e6)
    assert marks[-1][1] == marks[3 if in_place else 200][1]


def test_a_long_chain_is_computed_in_pieces():
    x = pl.zeros(3)
    before = pl.compile_count()
    for _ in range(4000):
        x = x + 1
    assert x.tolist() == [4000] * 3
    assert pl.compile_count() - before <= 4


def test_a_failed_lookup_spoils_nothing_else():
    table = pl.arange(4) * 10
    bad = table[pl.asarray([1, 4])]
    for _ in range(2):
        with pytest.raises(pl.ArgumentError, match="index 4 is out of range"):
            bad.tolist()
    assert table.tolist() == [0, 10, 20, 30]


def test_threads_share_lazy_tensors():
    for _ in range(20):
        shared = (pl.arange(600.0) + 1).reshape(20, 30).T

        def work(n, shared=shared):
            return float(pl.sum(shared[1:] * 0 + n)), float(shared[0, 1])

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == [(580 * n, 31) for n in range(8)]
