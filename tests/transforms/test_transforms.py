"""Derivatives, batching and control flow, alone and in each other."""

import numpy as np
import pytest

import plait as pl
from tests.support import EVERYTHING, cases
from tests.support.case_runs import as_list, assert_close, draw, seed_of, widened
from tests.support.checks import schedules

pytestmark = pytest.mark.portable(one_in=80)


@pytest.fixture(params=["cpu", "reference", "jit"])
def wrap(request):
    """Runs a test on each device, and compiled."""
    with pl.use_device("cpu" if request.param == "jit" else request.param):
        yield pl.jit if request.param == "jit" else lambda function: function


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def test_derivatives_of_any_order(wrap):
    function = pl.sin
    for expected in (np.cos(0.5), -np.sin(0.5), -np.cos(0.5), np.sin(0.5)):
        function = pl.grad(function)
        close(wrap(function)(pl.asarray(0.5)), expected)


def test_nested_derivatives_keep_their_variables_apart(wrap):
    assert float(wrap(pl.grad(lambda x: x * pl.grad(lambda y: x + y)(x)))(pl.asarray(3.0))) == 1


def test_gradients_have_the_form_of_their_arguments(wrap):
    def loss(tree, scale, unused):
        return pl.sum(tree["w"] ** 2) * tree["pair"][0] * scale, {
            "name": "aux",
            "double": tree["w"] * 2,
        }

    tree = {"w": pl.asarray([1.0, 2.0]), "pair": (pl.asarray(3.0), "text")}
    (value, aux), gradients = wrap(pl.value_and_grad(loss, (0, 1, 2), has_aux=True))(
        tree, 2.0, pl.ones(2)
    )
    assert (float(value), aux["name"], aux["double"].tolist()) == (30, "aux", [2, 4])
    assert (
        gradients[0]["w"].tolist(),
        float(gradients[0]["pair"][0]),
        gradients[0]["pair"][1],
    ) == ([12, 24], 10, None)
    assert (float(gradients[1]), gradients[2].tolist()) == (15, [0, 0])


def test_outside_jit_a_function_may_look_at_its_values():
    function = pl.grad(lambda x: x**2 if x > 0 else -3 * x)
    assert [float(function(value)) for value in (2.0, -2.0)] == [4, -3]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: pl.grad(pl.sin)(pl.ones(2)), "one real number, not float32\\[2\\]"),
        (lambda: pl.grad(pl.sum)(pl.arange(2)), "argument of int64"),
        (lambda: pl.grad(pl.sum, 1)(pl.ones(2)), "argnums is 1"),
        (
            lambda: pl.vjp(pl.sin, pl.ones(2))[1](pl.ones(3)),
            r"cotangent 0 must be f32\[2\], not f32\[3\]",
        ),
        (lambda: pl.jvp(pl.sin, [pl.ones(2)], []), "the tangents: expected a list of 1"),
        (lambda: pl.vmap(pl.add)(pl.ones(2), pl.ones(3)), "sizes 2 and 3"),
        (lambda: pl.vmap(lambda x: x[x > 0])(pl.ones((2, 2))), "depends on"),
        (lambda: pl.cond(pl.ones(2) > 0, lambda: 1, lambda: 2), "must be one bool"),
        (
            lambda: pl.cond(True, lambda: pl.ones(2), lambda: pl.ones(3)),
            r"must be f32\[2\], not f32\[3\]",
        ),
        (lambda: pl.cond(True, lambda: (1, 2), lambda: 1), "expected a tuple of 2"),
        (
            lambda: pl.while_loop(lambda n: n < 3, lambda n: n + 0.5, pl.asarray(0)),
            r"must be i64\[\], not f32\[\]",
        ),
    ],
)
def test_misuse_is_named(action, words):
    with pytest.raises(pl.ArgumentError, match=words):
        action()


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (pl.prod, [2, 0, 5], [0, 10, 0]),
        (pl.prod, [0, 0, 5], [0, 0, 0]),
        (pl.max, [3, 3, 1], [0.5, 0.5, 0]),
        (lambda x: pl.sum(pl.relu(x)), [0, 1, -1], [0, 1, 0]),
        (lambda x: pl.sum(pl.cumulative_prod(x)), [2, 0, 5], [1, 12, 0]),
    ],
)
def test_gradients_at_zeros_and_ties(wrap, function, at, expected):
    assert wrap(pl.grad(function))(pl.asarray(at, dtype=pl.float32)).tolist() == expected


def test_a_pullback_works_after_its_result_is_read():
    result, pull_back = pl.vjp(
        lambda x, y: {"p": x * y, "n": pl.argmax(x)}, pl.asarray([1.0, 2.0]), 3.0
    )
    assert result["p"].tolist() == [3, 6]
    for scale in (1, 2):
        for_x, for_y = pull_back({"n": None, "p": pl.full(2, float(scale))})
        assert (for_x.tolist(), float(for_y)) == ([3 * scale] * 2, 3 * scale)


def test_hessians_agree_whichever_way_round(wrap):
    def function(x):
        return pl.sum(pl.softmax(x, axis=0) * x[::-1] ** 3)

    x, basis = pl.asarray([0.1, 0.7, -0.4]), pl.eye(3)
    forward = wrap(pl.vmap(lambda v: pl.jvp(pl.grad(function), [x], [v])[1]))(basis)
    reverse = wrap(pl.vmap(lambda v: pl.vjp(pl.grad(function), x)[1](v)[0]))(basis)
    mixed = wrap(pl.vmap(lambda v: pl.grad(lambda y: pl.jvp(function, [y], [v])[1])(x)))(basis)
    close(forward, reverse.T)
    close(forward, mixed)


def test_stop_gradient_and_custom_rules(wrap):
    straight = pl.custom_vjp(
        pl.round, lambda arguments, result, cotangent: (cotangent * arguments[0],)
    )
    x = pl.asarray([0.4, 1.6])

    def function(x):
        return pl.sum(straight(x) + x * pl.stop_gradient(x))

    close(wrap(function)(x), 2 + 0.16 + 2.56)
    close(wrap(pl.grad(function))(x), 2 * x)
    close(wrap(pl.grad(lambda x: pl.sum(pl.vmap(straight)(x))))(x), x)
    close(wrap(pl.vmap(pl.grad(pl.grad(straight))))(x), [1, 1])
    close(wrap(lambda x: pl.jvp(straight, [x], [x])[1])(x), x * x)
    with pytest.raises(pl.ArgumentError, match="captured"):
        pl.grad(lambda w: pl.custom_vjp(lambda y: y * w, lambda *_: (None,))(pl.asarray(1.0)))(2.0)


def test_state_changes_once_inside_a_derivative(wrap):
    count = pl.zeros(())

    def function(x):
        count[...] = count + x
        return x * x

    for _ in range(2):
        wrap(pl.grad(pl.grad(function)))(pl.asarray(3.0))
    assert float(count) == 6


def test_vmap_takes_axes_for_each_argument(wrap):
    x, w = np.arange(24.0).reshape(2, 3, 4), np.arange(8.0).reshape(2, 4)
    mapped = pl.vmap(
        lambda tree, w: (pl.sum(tree["x"] * w, axis=1), w),
        in_axes=({"x": 1}, None),
        out_axes=(1, 0),
    )
    sums, repeated = wrap(mapped)({"x": x}, w)
    close(sums, (x * w[:, None]).sum(2))
    close(repeated, np.stack([w] * 3))


@pytest.mark.generated_kernels
def test_vmap_of_a_product_is_one_contraction():
    x, w = pl.asarray(np.ones((64, 32), np.float32)), pl.asarray(np.ones((48, 32), np.float32))
    assert schedules(pl.explain(pl.vmap(lambda row: w @ row)(x))) == ["contraction"]


BATCHABLE = [
    pytest.param(case, id=f"{family}-{case.spelling}")
    for family, table in cases.by_family().items()
    for case in table
    if case.traceable
    and family != "random"
    and any(isinstance(part, cases.Drawn) for part in case.arguments)
]


@pytest.mark.parametrize("case", BATCHABLE)
def test_every_operator_batches(case):
    """With all drawn arguments mapped, and with only the last."""
    arrays = draw(case, case.dtypes[0])
    drawn = [n for n, part in enumerate(case.arguments) if isinstance(part, cases.Drawn)]
    generator = np.random.default_rng(seed_of(case) + 1)
    for mapped in {tuple(drawn), tuple(drawn[-1:])}:
        other = [
            case.arguments[n].draw(case.dtypes[0], generator) if n in mapped else array
            for n, array in enumerate(arrays)
        ]
        stacked = [
            np.stack(pair) if n in mapped else pair[0]
            for n, pair in enumerate(zip(arrays, other, strict=True))
        ]
        axes = tuple(0 if n in mapped else None for n in range(len(arrays)))
        with pl.use_device("reference"):
            try:
                results = as_list(pl.vmap(case.function, axes)(*stacked))
            except pl.ArgumentError as error:
                if "depends on" in str(error):
                    continue
                raise
            singles = [as_list(case.function(*map(pl.asarray, one))) for one in (arrays, other)]
            expected = [
                np.stack([widened(part) for part in pair]) for pair in zip(*singles, strict=True)
            ]
            if not EVERYTHING:
                pl.eval(results)
        for result, wanted in zip(results, expected, strict=True):
            assert_close(widened(result), wanted, 1e-5)


def test_only_the_chosen_branch_runs(wrap):
    table = pl.asarray([10.0, 20.0])
    function = wrap(
        lambda n: pl.cond(n < 2, lambda: {"value": table[n]}, lambda: {"value": -1.0})["value"]
    )
    assert [float(function(pl.asarray(n))) for n in (1, 5)] == [20, -1]


def test_cond_differentiates_and_batches(wrap):
    def function(x, w):
        return pl.cond(x > 0, lambda x: pl.log(x) * w, lambda x: x * x, x)

    x, w = pl.asarray([2.0, -3.0, 0.0]), pl.asarray(4.0)
    gradient = pl.grad(function, (0, 1))
    close([wrap(gradient)(value, w) for value in x], [[2, np.log(2)], [-6, 0], [0, 0]])
    close(wrap(pl.vmap(gradient, (0, None)))(x, w), [[2, -6, 0], [np.log(2), 0, 0]])
    close(wrap(pl.grad(lambda x: pl.sum(pl.vmap(function, (0, None))(x, w))))(x), [2, -6, 0])
    close([wrap(pl.grad(pl.grad(function)))(value, w) for value in x], [-1, 2, 2])
    close(wrap(lambda x: pl.jvp(function, (x, w), (1.0, 1.0))[1])(x[0]), 2 + np.log(2))


def power_until(x, limit, **options):
    return pl.while_loop(lambda value: value < limit, lambda value: value * x, x, **options)


def test_loops_run_inside_the_program(wrap):
    def collatz(n):
        def step(state):
            n = state["n"]
            return {
                "steps": state["steps"] + 1,
                "n": pl.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1),
            }

        return pl.while_loop(lambda state: state["n"] != 1, step, {"n": n, "steps": 0})["steps"]

    assert [int(wrap(collatz)(pl.asarray(n))) for n in (1, 6, 27)] == [0, 8, 111]
    assert wrap(pl.vmap(collatz))(pl.asarray([1, 6, 27])).tolist() == [0, 8, 111]
    assert float(wrap(lambda x: power_until(x, 100, max_iterations=3))(pl.asarray(2.0))) == 16


def test_loops_differentiate(wrap):
    x = pl.asarray(2.0)
    close(wrap(lambda x: pl.jvp(lambda x: power_until(x, 20), [x], [1.0]))(x), [32, 80])
    with pytest.raises(pl.UnsupportedError, match="give while_loop max_iterations"):
        wrap(pl.grad(power_until))(x, 20)
    first = pl.grad(lambda x: power_until(x, 20, max_iterations=9))
    close([wrap(first)(x), wrap(pl.grad(first))(x)], [80, 160])
    close(wrap(pl.vmap(first))(pl.asarray([2.0, 3.0, 25.0])), [80, 27, 1])
    close(
        wrap(pl.grad(lambda x: pl.sum(pl.vmap(lambda y: power_until(y, 20, max_iterations=9))(x))))(
            pl.asarray([2.0, 3.0])
        ),
        [80, 27],
    )


def test_branches_and_loops_update_state(wrap):
    total = pl.zeros(())

    def body(n):
        pl.cond(n % 2 == 1, lambda: total.__setitem__(..., total + n), lambda: None)
        return n + 1

    assert int(wrap(lambda: pl.while_loop(lambda n: total < 8, body, 0))()) == 6
    assert float(total) == 9


def test_a_loop_draws_new_numbers_in_each_round(wrap):
    def body(state):
        n, drawn = state
        drawn[n] = pl.random.uniform(())
        return n + 1, drawn

    drawn = wrap(lambda: pl.while_loop(lambda state: state[0] < 5, body, (0, pl.zeros(5)))[1])()
    assert len(set(drawn.tolist())) == 5


@pytest.mark.parametrize("name", ["complex64", "int4", "string", "bfloat16", "bool"])
def test_every_kind_of_type_passes_through_control_flow(wrap, name):
    array = cases.Drawn((5,)).draw(name, np.random.default_rng(0))

    def body(state):
        return state[0] + 1, pl.cond(state[0] < 2, lambda x: pl.roll(x, 1), lambda x: x, state[1])

    assert (
        wrap(lambda x: pl.while_loop(lambda state: state[0] < 3, body, (0, x))[1])(array).tolist()
        == np.roll(array, 2).tolist()
    )


def test_eager_control_flow_compiles_once():
    def run(limit):
        return float(pl.while_loop(lambda x: x < limit, lambda x: x + limit / 4, 0.0))

    run(1.0)
    before = pl.compile_count()
    assert [run(limit) for limit in (2.0, 8.0)] == [2, 8]
    assert pl.compile_count() == before


def test_positions_that_are_done_or_elsewhere_do_no_harm(wrap):
    table = pl.asarray([1.0, 2.0, 4.0])

    def rest(start):
        return pl.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + table[s[0]]), (start, 0.0)
        )[1]

    def count_down(n):
        return pl.cond(
            n >= 0, lambda: pl.while_loop(lambda m: m != 0, lambda m: m - 1, n), lambda: n
        )

    def roots(x):
        return pl.while_loop(lambda c: c > 0, lambda c: pl.sqrt(c) - 2, x, max_iterations=5)

    assert wrap(pl.vmap(rest))(pl.asarray([0, 2])).tolist() == [7, 4]
    assert wrap(pl.vmap(count_down))(pl.asarray([2, -1])).tolist() == [0, -1]
    look_up = wrap(pl.vmap(lambda n: pl.cond(n < 3, lambda: table[n], lambda: -1.0)))
    assert [look_up(pl.asarray(places)).tolist() for places in ([1, 5], [7, 5])] == [
        [2, -1],
        [-1, -1],
    ]
    x = pl.asarray([100.0, 1.0])
    close(wrap(pl.grad(lambda x: pl.sum(pl.vmap(roots)(x))))(x), [pl.grad(roots)(one) for one in x])


def test_a_stopping_test_does_not_spoil_the_gradient(wrap):
    def root(a):
        def improve(state):
            better = (state[0] + a / state[0]) / 2
            return better, pl.sqrt((better - state[0]) ** 2)

        return pl.while_loop(lambda state: state[1] > 0, improve, (a, 1.0), max_iterations=20)[0]

    close(wrap(pl.grad(root))(pl.asarray(4.0)), 0.25)


def test_control_flow_refuses_what_it_would_lose():
    state = {"total": pl.zeros(())}

    def body(n):
        state["total"] = state["total"] + 1
        return n + 1

    with pytest.raises(pl.ArgumentError, match="while_loop: the function binds 'total'"):
        pl.while_loop(lambda n: n < 3, body, 0)
    assert float(state["total"]) == 0
    with pytest.raises(pl.ArgumentError, match="updates an operand in place"):
        pl.cond(True, lambda x: x.__iadd__(1), lambda x: x, pl.ones(2))
    with pytest.raises(pl.ArgumentError, match=r"must be i64\[\], not f32"):
        pl.cond(False, lambda: 0, lambda: 2.5)


def test_modules_that_share_a_weight_each_get_its_gradient():
    first, second = pl.nn.Linear(2, 2, bias=False), pl.nn.Linear(2, 2, bias=False)
    second.weight = first.weight
    gradients = pl.grad(lambda a, b: pl.sum(a(pl.ones(2)) + 2 * b(pl.ones(2))), (0, 1))(
        first, second
    )
    assert [gradient["weight"].tolist() for gradient in gradients] == [[[3, 3]] * 2] * 2
