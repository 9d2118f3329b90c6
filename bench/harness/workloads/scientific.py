"""Scientific programs, written once for both Plait and JAX, in float64 but for the network.

Each takes a Library, and gives a function and its arguments.
"""

import os
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import Workload

Library = SimpleNamespace
Program = tuple[Callable[..., Any], list[Any]]


def _noise(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape)


def _with_gradient(make: Callable[[Library], Program], lib: Library) -> Program:
    function, arguments = make(lib)
    return lib.grad(lambda *given: lib.xp.sum(function(*given))), arguments


def trajectory(lib: Library) -> Program:
    """Lotka and Volterra's equations, by the classical Runge-Kutta method."""

    def solve(rates: Any, start: Any) -> Any:
        def slope(y: Any) -> Any:
            meetings = y[0] * y[1]
            prey, hunters = rates[0] * y[0] - rates[1] * meetings, rates[3] * meetings
            return lib.xp.stack([prey, hunters - rates[2] * y[1]])

        def step(y: Any, _: Any) -> tuple[Any, Any]:
            dt = 1e-4
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            after = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return after, after

        return lib.scan(step, start, None, length=100_000)[1]

    return solve, [np.array([1.5, 1.0, 3.0, 1.0]), np.array([1.0, 1.0])]


def kalman(lib: Library) -> Program:
    """The log-likelihood of 10,000 observations of a position in the plane."""
    xp = lib.xp

    def likelihood(motion: Any, sensor: Any, observations: Any) -> Any:
        def step(state: Any, seen: Any) -> tuple[Any, Any]:
            mean = motion @ state[0]
            covariance = motion @ state[1] @ motion.T + 0.01 * xp.eye(4)
            surprise = seen - sensor @ mean
            spread = sensor @ covariance @ sensor.T + xp.eye(2)
            gain = xp.linalg.solve(spread, sensor @ covariance).T
            term = surprise @ xp.linalg.solve(spread, surprise) + xp.linalg.slogdet(spread)[1]
            return (mean + gain @ surprise, covariance - gain @ spread @ gain.T), -0.5 * term

        return xp.sum(lib.scan(step, (xp.zeros(4), xp.eye(4)), observations)[1])

    return likelihood, [0.99 * np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), _noise(10_000, 2)]


def hidden_markov(lib: Library) -> Program:
    """The forward algorithm for 16 states and 10,000 observations."""
    xp = lib.xp

    def likelihood(logits: Any, means: Any, observations: Any) -> Any:
        transitions = xp.exp(logits) / xp.sum(xp.exp(logits), axis=1, keepdims=True)

        def step(belief: Any, seen: Any) -> tuple[Any, Any]:
            joint = (belief @ transitions) * xp.exp(-0.5 * (seen - means) ** 2)
            total = xp.sum(joint)
            return joint / total, xp.log(total)

        return xp.sum(lib.scan(step, xp.ones(16) / 16, observations)[1])

    return likelihood, [_noise(16, 16), np.linspace(-2, 2, 16), _noise(10_000, seed=1)]


def hamiltonian(lib: Library, chains: int) -> Program:
    """1,000 draws of 10 leapfrog steps from the eight schools' posterior.

    The noise is an argument, since the libraries' generators differ and their results must agree.
    """
    xp = lib.xp
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def energy(q: Any) -> Any:
        misses = (effects - q[0] - xp.exp(q[1]) * q[2:]) / errors
        return 0.5 * (xp.sum(misses**2) + xp.sum(q[2:] ** 2) + (q[0] / 5) ** 2 + q[1] ** 2)

    def leap(_: Any, state: Any) -> Any:
        momentum = state[1] - 0.025 * lib.grad(energy)(state[0])
        position = state[0] + 0.05 * momentum
        return position, momentum - 0.025 * lib.grad(energy)(position)

    def draw(q: Any, noise: Any) -> tuple[Any, Any]:
        proposed, momentum = lib.fori_loop(0, 10, leap, (q, noise[0]))
        change = energy(proposed) - energy(q) + 0.5 * xp.sum(momentum**2 - noise[0] ** 2)
        after = xp.where(noise[1] > change, proposed, q)
        return after, after

    def chain(momenta: Any, thresholds: Any) -> Any:
        return lib.scan(draw, xp.zeros(10), (momenta, thresholds))[1]

    noise = [_noise(chains, 1000, 10), np.random.default_rng(1).exponential(size=(chains, 1000))]
    return (lib.vmap(chain), noise) if chains > 1 else (chain, [part[0] for part in noise])


def lstm(lib: Library) -> Program:
    """One step of gradient descent, over 300 steps of 32 sequences with 128 hidden units."""
    xp = lib.xp

    def loss(weights: Any, xs: Any, targets: Any) -> Any:
        def step(state: Any, x: Any) -> tuple[Any, Any]:
            gates = x @ weights[0] + state[0] @ weights[1] + weights[2]
            keep, take, new, show = (gates[:, 128 * n : 128 * (n + 1)] for n in range(4))
            cell = lib.sigmoid(keep) * state[1] + lib.sigmoid(take) * xp.tanh(new)
            hidden = lib.sigmoid(show) * xp.tanh(cell)
            return (hidden, cell), hidden

        zeros = xp.zeros((32, 128), dtype=xp.float32)
        return xp.mean((lib.scan(step, (zeros, zeros), xs)[1] - targets) ** 2)

    def train(first: Any, second: Any, bias: Any, xs: Any, targets: Any) -> Any:
        weights = first, second, bias
        slopes = lib.grad(loss)(weights, xs, targets)
        return [weight - 0.1 * slope for weight, slope in zip(weights, slopes, strict=True)]

    shapes = [(64, 512), (128, 512), (512,), (300, 32, 64), (300, 32, 128)]
    return train, [np.float32(0.1 * _noise(*shape, seed=n)) for n, shape in enumerate(shapes)]


def _laplacian(lib: Library, u: Any, style: str) -> Any:
    if style == "roll":
        return sum(lib.xp.roll(u, shift, axis=axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u
    framed = lib.pad(u) if style == "pad" else u
    neighbours = framed[2:, 1:-1] + framed[:-2, 1:-1] + framed[1:-1, 2:] + framed[1:-1, :-2]
    return neighbours - 4 * framed[1:-1, 1:-1]


def _advanced(lib: Library, base: Any, change: Any, style: str) -> Any:
    return lib.add_inside(base, change) if style == "slices" else base + change


def heat(lib: Library, style: str) -> Program:
    def step(_: Any, u: Any) -> Any:
        return _advanced(lib, u, 0.2 * _laplacian(lib, u, style), style)

    return lambda u: lib.fori_loop(0, 500, step, u), [_noise(256, 256)]


def wave(lib: Library, style: str) -> Program:
    def step(_: Any, state: Any) -> Any:
        before, now = state
        return now, _advanced(lib, 2 * now - before, 0.2 * _laplacian(lib, now, style), style)

    return lambda u: lib.fori_loop(0, 500, step, (u, u))[1], [_noise(256, 256)]


def spectral(lib: Library) -> Program:
    """50 steps of the vorticity equation on a periodic grid of 128 by 128."""
    fft = lib.xp.fft
    ky, kx = np.meshgrid(np.fft.rfftfreq(128, 1 / 128), np.fft.fftfreq(128, 1 / 128))
    squares = kx**2 + ky**2
    inverse = 1 / np.where(squares == 0, 1, squares)
    kept = (squares < 42**2) / (1 + 1e-5 * squares)

    def step(_: Any, w: Any) -> Any:
        def field(factor: Any) -> Any:
            return fft.irfftn(w * (1j * factor), s=(128, 128), axes=(0, 1))

        advection = field(ky * inverse) * field(kx) - field(kx * inverse) * field(ky)
        return (w - 0.01 * fft.rfftn(advection)) * kept

    def solve(start: Any) -> Any:
        return fft.irfftn(lib.fori_loop(0, 50, step, fft.rfftn(start)), s=(128, 128), axes=(0, 1))

    return solve, [_noise(128, 128)]


def gaussian_process(lib: Library) -> Program:
    """The gradient of the marginal likelihood of 1,000 points."""
    xp = lib.xp

    def likelihood(logs: Any, x: Any, y: Any) -> Any:
        distances = xp.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)
        kernel = xp.exp(logs[0] - 0.5 * distances * xp.exp(-2 * logs[1]))
        factor = xp.linalg.cholesky(kernel + xp.exp(logs[2]) * xp.eye(1000))
        whitened = lib.solve_triangular(factor, y, lower=True)
        return -0.5 * xp.sum(whitened**2) - xp.sum(xp.log(xp.linalg.diagonal(factor)))

    return lib.grad(likelihood), [np.array([0.0, 0.0, -2.0]), _noise(1000, 3), _noise(1000, seed=1)]


def small_solves(lib: Library) -> Program:
    return lib.xp.linalg.solve, [_noise(100_000, 3, 3) + 4 * np.eye(3), _noise(100_000, 3, 1)]


PROGRAMS: dict[str, tuple[str, Callable[[Library], Program]]] = {
    "rk4": ("RK4, 100,000 steps", trajectory),
    "rk4-gradient": ("RK4, gradient", partial(_with_gradient, trajectory)),
    "kalman": ("Kalman filter, 10,000 steps", kalman),
    "kalman-gradient": ("Kalman filter, gradient", partial(_with_gradient, kalman)),
    "hmm": ("HMM filter, 10,000 steps", hidden_markov),
    "hmm-gradient": ("HMM filter, gradient", partial(_with_gradient, hidden_markov)),
    "hmc-1": ("HMC, one chain", partial(hamiltonian, chains=1)),
    "hmc-16": ("HMC, 16 chains", partial(hamiltonian, chains=16)),
    "lstm": ("LSTM training step", lstm),
    **{
        f"{name}-{style}": (f"{name.capitalize()} by {style}", partial(make, style=style))
        for name, make in (("heat", heat), ("wave", wave))
        for style in ("roll", "pad", "slices")
    },
    "spectral": ("Spectral solver", spectral),
    "gp": ("Gaussian process, gradient", gaussian_process),
    "solves": ("100,000 solves of 3x3", small_solves),
}


def plait_library() -> Library:
    import plait as pl

    def add_inside(u: Any, change: Any) -> Any:
        return pl.index_put(u, (slice(1, -1), slice(1, -1)), u[1:-1, 1:-1] + change)

    pl.set_default_dtype(pl.float64)
    return Library(
        **{name: getattr(pl, name) for name in ("scan", "fori_loop", "grad", "vmap", "sigmoid")},
        xp=pl,
        pad=lambda u: pl.pad(u, ((1, 1), (1, 1))),
        add_inside=add_inside,
        solve_triangular=pl.linalg.solve_triangular,
    )


def _flat(results: Any) -> Any:
    parts = results if isinstance(results, list) else [results]
    return np.concatenate([np.ravel(np.asarray(part)) for part in parts])


def on_plait(name: str) -> Workload:
    import plait as pl

    function, arguments = PROGRAMS[name][1](plait_library())
    step = partial(pl.jit(function), *map(pl.asarray, arguments))
    return Workload(step, evidence=lambda: _flat(step()))


def on_jax(name: str, is_on_one_core: bool = False) -> Workload:
    import jax

    if is_on_one_core:
        # XLA has no setting for its threads. It starts one for each core that it may use.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_x64", True)
    # Handing each call to another thread would only add to its latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    lib = Library(
        xp=jax.numpy,
        scan=jax.lax.scan,
        fori_loop=jax.lax.fori_loop,
        grad=jax.grad,
        vmap=jax.vmap,
        sigmoid=jax.nn.sigmoid,
        pad=lambda u: jax.numpy.pad(u, 1),
        add_inside=lambda u, change: u.at[1:-1, 1:-1].add(change),
        solve_triangular=jax.scipy.linalg.solve_triangular,
    )
    function, arguments = PROGRAMS[name][1](lib)
    step = partial(jax.jit(function), *map(jax.numpy.array, arguments))
    return Workload(lambda: jax.block_until_ready(step()), evidence=lambda: _flat(step()))
