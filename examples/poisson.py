"""A network learns the u for which -laplacian(u) = f on the unit square, and u = 0 on its edge.

The loss holds second derivatives of the network, so training differentiates three times.
"""

import math
from collections.abc import Callable

import plait as pl
from plait import nn, optim

STEPS = 600
POINTS = 128

Field = Callable[[pl.Tensor], pl.Tensor]


def exact(points: pl.Tensor) -> pl.Tensor:
    return pl.sin(math.pi * points[:, 0]) * pl.sin(2 * math.pi * points[:, 1])


def source(points: pl.Tensor) -> pl.Tensor:
    return 5 * math.pi**2 * exact(points)


def gradient(field: Field) -> Field:
    """Each value depends only on its own point, so their sum has the gradients of them all."""
    return pl.grad(lambda points: pl.sum(field(points)))


def laplacian(field: Field, points: pl.Tensor) -> pl.Tensor:
    def curvature(axis: int) -> pl.Tensor:
        return gradient(lambda at: gradient(field)(at)[:, axis])(points)[:, axis]

    return curvature(0) + curvature(1)


class Solution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(2, 32), pl.tanh, nn.Linear(32, 32), pl.tanh, nn.Linear(32, 1)
        )

    def forward(self, points: pl.Tensor) -> pl.Tensor:
        # The factor is zero on the edge, so the boundary condition holds exactly.
        bump = 4 * points * (1 - points)
        return bump[:, 0] * bump[:, 1] * self.network(2 * points - 1)[:, 0]

    def residual(self, points: pl.Tensor) -> pl.Tensor:
        return pl.mse_loss(-laplacian(self, points), source(points))


def main() -> None:
    model = Solution()
    optimizer = optim.AdamW(model.parameters(), optim.cosine_schedule(1e-2, STEPS), weight_decay=0)

    @pl.jit
    def step() -> pl.Tensor:
        points = pl.random.uniform((POINTS, 2))
        loss, gradients = pl.value_and_grad(Solution.residual)(model, points)
        optimizer.step(gradients)
        return loss

    for number in range(1, STEPS + 1):
        loss = step()
        if number % 100 == 0:
            print(f"step {number}/{STEPS}: residual {float(loss):.4f}", flush=True)

    points = pl.random.uniform((10_000, 2))
    print(f"largest error: {float(pl.max(pl.abs(model(points) - exact(points)))):.5f}")


if __name__ == "__main__":
    main()
