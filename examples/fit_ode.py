"""Fits the four rates of Lotka and Volterra's equations to noisy counts of prey and predators.

The solver is a `scan`, the gradient passes through it, and L-BFGS runs as one compiled loop.
`python fit_ode.py [PICTURE]` plots the fit with Matplotlib.
"""

import sys

import plait as pl
from plait import optim

STEP = 0.01
STEPS_BETWEEN_COUNTS = 20
COUNTS = 50
TRUE_RATES = [1.5, 1.0, 3.0, 1.0]


def slope(rates: pl.Tensor, y: pl.Tensor) -> pl.Tensor:
    prey, predators = y[0], y[1]
    births, hunted, deaths, fed = rates
    return pl.stack([prey * (births - hunted * predators), predators * (fed * prey - deaths)])


def solve(rates: pl.Tensor) -> pl.Tensor:
    """The populations after each step of the classical Runge-Kutta method."""

    def advance(y: pl.Tensor, _: None) -> tuple[pl.Tensor, pl.Tensor]:
        k1 = slope(rates, y)
        k2 = slope(rates, y + STEP / 2 * k1)
        k3 = slope(rates, y + STEP / 2 * k2)
        k4 = slope(rates, y + STEP * k3)
        after = y + STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return after, after

    path: pl.Tensor = pl.scan(advance, pl.ones(2), length=COUNTS * STEPS_BETWEEN_COUNTS)[1]
    return path


def at_counts(path: pl.Tensor) -> pl.Tensor:
    return path[STEPS_BETWEEN_COUNTS - 1 :: STEPS_BETWEEN_COUNTS]


def fit(counts: pl.Tensor) -> pl.Tensor:
    """A wrong period is a local minimum, so the fit takes in more of the counts bit by bit."""
    log_rates = pl.zeros(4)
    optimizer = optim.LBFGS({"log_rates": log_rates})

    @pl.jit
    def fit_first(number: pl.Tensor) -> pl.Tensor:
        def loss() -> pl.Tensor:
            misses = pl.log(at_counts(solve(pl.exp(log_rates))) / counts)
            return pl.sum(pl.where(pl.arange(COUNTS)[:, None] < number, misses**2, 0)) / number

        error: pl.Tensor = optimizer.minimize(loss)[0]
        return error

    for number in (10, 20, COUNTS):
        error = float(fit_first(pl.asarray(number)))
        print(f"{number} counts: mean squared error {error:.4f}")
    return pl.exp(log_rates)


def plot(counts: pl.Tensor, rates: pl.Tensor, path: str) -> None:
    from matplotlib.figure import Figure

    times, fitted = STEP * (1 + pl.arange(COUNTS * STEPS_BETWEEN_COUNTS)), solve(rates)
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="population")
    for column, name in enumerate(["prey", "predators"]):
        (line,) = axes.plot(times.tolist(), fitted[:, column].tolist(), label=name)
        axes.scatter(at_counts(times).tolist(), counts[:, column].tolist(), color=line.get_color())
    axes.legend()
    figure.savefig(path)


def main() -> None:
    pl.set_default_dtype(pl.float64)
    noise = pl.exp(pl.random.normal((COUNTS, 2), deviation=0.1))
    counts = at_counts(solve(pl.asarray(TRUE_RATES))) * noise
    rates = fit(counts)
    print("true rates:  ", *(f"{rate:.3f}" for rate in TRUE_RATES))
    print("fitted rates:", *(f"{rate:.3f}" for rate in rates.tolist()))
    path = sys.argv[1] if len(sys.argv) > 1 else "fit_ode.png"
    plot(counts, rates, path)
    print(f"the plot is in {path}")


if __name__ == "__main__":
    main()
