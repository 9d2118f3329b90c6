"""A new operator in five lines fuses and differentiates, so a classifier built on it trains."""

import plait as pl
from plait import optim

CLASSES, FEATURES, BATCH, STEPS = 10, 24, 64, 200


def l1_distance(a: pl.Tensor, b: pl.Tensor) -> pl.Tensor:
    """From each row of `a` to each row of `b`. The differences are never stored."""
    k = pl.reduce_axis(a.shape[1])
    shape = (a.shape[0], b.shape[0])
    return pl.compute(shape, lambda i, j: pl.sum(pl.abs(a[i, k] - b[j, k]), axis=k))


def main() -> None:
    centers = pl.random.normal((CLASSES, FEATURES))
    weights = {"prototypes": pl.zeros((CLASSES, FEATURES))}
    optimizer = optim.AdamW(weights, 0.05)

    def draw(count: int) -> tuple[pl.Tensor, pl.Tensor]:
        labels = pl.random.randint((count,), 0, CLASSES)
        return centers[labels] + pl.random.normal((count, FEATURES)), labels

    def loss_of(weights: dict[str, pl.Tensor], points: pl.Tensor, labels: pl.Tensor) -> pl.Tensor:
        return pl.cross_entropy(-l1_distance(points, weights["prototypes"]), labels)

    @pl.jit
    def step() -> pl.Tensor:
        loss, gradients = pl.value_and_grad(loss_of)(weights, *draw(BATCH))
        optimizer.step(gradients)
        return loss

    for number in range(1, STEPS + 1):
        loss = step()
        if number % 50 == 0:
            print(f"step {number}/{STEPS}: loss {float(loss):.3f}", flush=True)

    points, labels = draw(2000)
    is_right = pl.argmin(l1_distance(points, weights["prototypes"]), axis=1) == labels
    print(f"accuracy: {100 * float(pl.mean(pl.astype(is_right, pl.float32))):.1f}%")


if __name__ == "__main__":
    main()
