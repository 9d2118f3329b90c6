import functools

import gguf
import ml_dtypes
import numpy as np
import pytest

import plait as pl

FORMATS = "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs mxfp4 tq2_0".split()  # noqa: SIM905


def kind_of(name):
    return gguf.GGMLQuantizationType[name.upper()]


def random_matrix(name, shape):
    """Random bytes reach every field of a format, which no quantiser's output does."""
    kind, rng = kind_of(name), np.random.default_rng(1)
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    wanted = np.prod(shape) // block
    blocks = rng.integers(0, 256, (wanted * 200, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(-1)
    blocks = blocks[(largest > 1e-2) & (largest < 1e2)][:wanted].reshape(*shape[:-1], -1)
    return pl.PackedMatrix.from_blocks(blocks, name, shape), gguf.dequantize(blocks, kind)


def as_int8(x):
    """What the CPU's kernels take `x` for."""
    runs = x.reshape(-1, 32)
    largest = np.abs(runs).max(-1, keepdims=True)
    codes = np.rint(runs.astype(np.float64) * (np.float32(127) / largest))
    return (codes * largest / 127).reshape(x.shape)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_product(actual, x, weights):
    bound = np.abs(x) @ np.abs(weights).T
    assert np.all(np.abs(np.asarray(actual) - x @ weights.T) <= 2e-6 * bound)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_takes_little_more_memory_than_in_a_file(name):
    block, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    assert random_matrix(name, (32, 512))[0].nbytes <= 1.06 * 32 * 512 / block * block_bytes


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_decodes_as_the_gguf_package_does_and_multiplies_as_int8(name):
    matrix, values = random_matrix(name, (37, 512))
    assert (matrix.format, matrix.shape) == (name, (37, 512))
    np.testing.assert_array_equal(matrix.dequantize(), values)
    x = normal(53, 512)
    together = np.asarray(matrix.multiply(x))
    assert_product(together, as_int8(x), values)
    np.testing.assert_array_equal(matrix.multiply(x[7]), together[7])


@pytest.mark.parametrize("name", ["q4_0", "q5_1", "q6_k", "q8_0", "iq4_nl"])
def test_the_largest_codes_do_not_saturate(name):
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind_of(name)]
    blocks = np.repeat(np.uint8([0xFF, 0x80, 0x7F, 0x00]), block_bytes).reshape(4, -1)
    scales = {"q6_k": slice(208, 210), "q5_1": slice(0, 4)}.get(name, slice(0, 2))
    blocks[:, scales] = 0x3C
    x = np.float32([[1], [-1]]) * np.ones(block, np.float32)
    product = pl.PackedMatrix.from_blocks(blocks, name, (4, block)).multiply(x)
    assert_product(product, x, gguf.dequantize(blocks, kind_of(name)).astype(np.float64))


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_quantising_gives_the_blocks_of_the_gguf_package(name, dtype):
    weights = normal(21, 96).astype(dtype)
    weights[3] = 0
    weights[4] *= 3e-5
    weights[5, :32] = np.r_[127, np.arange(-15, 16) + 0.5]
    blocks = gguf.quantize(weights.astype(np.float32), kind_of(name))
    expected = gguf.dequantize(blocks, kind_of(name))
    np.testing.assert_array_equal(pl.pack_matrix(weights, name).dequantize(), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(1, 1), (17, 67)])
def test_floats_of_any_size_are_packed_as_they_are(dtype, shape):
    weights = normal(*shape).astype(dtype)
    matrix, x = pl.pack_matrix(weights), normal(2, 3, shape[1])
    np.testing.assert_array_equal(matrix.rows(pl.asarray([0])), weights[:1].astype(np.float32))
    assert_product(matrix.multiply(x), x, weights.astype(np.float64))


def test_one_program_serves_any_rows_with_the_same_bits_on_any_threads():
    matrix, _ = random_matrix("q4_k", (300, 256))
    x = normal(130, 256)
    whole = np.asarray(matrix.multiply(x))
    for threads in (1, 3):
        product = pl.jit(lambda x: matrix.multiply(x), threads=threads)
        for rows in (2, 130, 1, 0, 49):
            np.testing.assert_array_equal(product(x[:rows]), whole[:rows])
        assert product.compile_count == 2


@pytest.mark.parametrize("name", [None, "q4_0"])
def test_each_row_is_multiplied_by_the_matrix_that_it_chooses(name):
    stack = pl.pack_matrix(normal(5, 19, 64), name)
    values, x = np.asarray(stack.dequantize(), np.float64), normal(110, 1, 64)
    choices = np.random.default_rng(0).choice([0, 0, 0, 2, 4], (110, 2))
    taken = as_int8(x) if name else x
    expected = np.einsum("rk,rcnk->rcn", taken[:, 0], values[choices])
    np.testing.assert_allclose(stack.multiply(x, choices), expected, atol=2e-5)
    with pl.use_device("reference"):
        plain = np.einsum("rk,rcnk->rcn", x[:3, 0], values[choices[:3]])
        np.testing.assert_allclose(stack.multiply(x[:3], choices[:3]), plain, atol=2e-5)
    with pytest.raises(pl.ArgumentError, match="out of range"):
        np.asarray(stack.multiply(x, choices + 1))


def test_only_the_named_rows_are_decoded():
    matrix, values = random_matrix("q5_k", (40, 256))
    indices = np.int64([[39, 0], [17, 17]])
    np.testing.assert_array_equal(matrix.rows(indices), values[indices])
    for wrong in (40, -1):
        with pytest.raises(pl.ArgumentError, match="out of range"):
            np.asarray(matrix.rows(pl.asarray([wrong])))


def test_a_value_that_is_not_finite_spoils_only_its_own_row():
    matrix, values = random_matrix("q4_0", (16, 64))
    x = normal(6, 64)
    x[0, 5], x[1, 40], x[2] = np.nan, np.inf, 0
    x[3] *= 1e30
    x[4] *= 1e-30
    product = np.asarray(matrix.multiply(x))
    assert not np.isfinite(product[:2]).any()
    assert not product[2].any()
    assert_product(product[3:], as_int8(x[3:]), values)


def test_a_product_has_a_gradient_for_its_rows():
    matrix, values = random_matrix("q6_k", (5, 256))
    gradient = pl.grad(lambda x: pl.sum(matrix.multiply(x)))(pl.asarray(normal(2, 256)))
    np.testing.assert_allclose(gradient, np.tile(values.sum(0), (2, 1)), atol=1e-4)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: pl.pack_matrix(normal(4, 40), "q4_0"), "no whole blocks"),
        (lambda: pl.pack_matrix(normal(4, 256), "q4_k"), 'not to "q4_k"'),
        (lambda: pl.pack_matrix(normal(32)), "only a matrix"),
        (lambda: pl.pack_matrix(np.ones((2, 32), np.int8)), "only float32"),
        (lambda: pl.pack_matrix(normal(2, 32) * np.nan, "q8_0"), "not finite"),
        (lambda: pl.pack_matrix(normal(2, 32) * 1e9, "q4_0"), "too large"),
        (lambda: pl.PackedMatrix.from_blocks(np.zeros(17, np.uint8), "q4_0", (1, 32)), "18 bytes"),
        (lambda: pl.PackedMatrix.from_blocks(np.zeros(1, np.uint8), "iq1_s", (1, 256)), "iq1_s"),
        (lambda: pl.pack_matrix(normal(2, 32)).multiply(normal(2, 31)), "rows of 32"),
        (lambda: pl.pack_matrix(normal(2, 2, 32)).multiply(normal(2, 32)), "takes choices"),
    ],
)
def test_bad_operands_are_named(action, message):
    with pytest.raises(pl.Error, match=message):
        action()


@pytest.mark.cpu_only("it is about the CPU's memory")
def test_a_gradient_keeps_no_matrix_as_floats():
    weights = np.random.default_rng(0).standard_normal((6, 256, 256), np.float32) / 16
    matrices = [pl.pack_matrix(x, "q4_0") for x in weights]
    step = pl.jit(
        pl.grad(
            lambda x: pl.sum(functools.reduce(lambda y, m: pl.tanh(m.multiply(y)), matrices, x))
        )
    )
    assert "expanded" not in step.explain(pl.ones((2, 256)))
    assert step.peak_memory(pl.ones((2, 256))) < 2 * weights[0].nbytes
