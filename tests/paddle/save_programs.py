"""save_programs.py FOLDER [NAME...]: has Paddle save programs, and what it computes for two calls.

Each gets a folder with its calls, and inside it one with the program decomposed into primitives.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.decomposition import decomp
from paddle_cases import CASES, SHAPES, TYPES
from paddle_models import MODELS


def draw(random, shape, dtype):
    if dtype == "float32":
        return random.standard_normal(shape, np.float32)
    return np.array(random.integers(*((-5, 6) if dtype == "int32" else (0, 1000)), shape), dtype)


def save(folder, function, feeds):
    specs = [
        paddle.static.InputSpec(
            [m if m == n else None for m, n in zip(x.shape, feeds[1][name].shape, strict=True)],
            x.dtype,
            name,
        )
        for name, x in feeds[0].items()
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for number, feed in enumerate(feeds):
        with paddle.no_grad():
            results = paddle.utils.flatten(function(*map(paddle.to_tensor, feed.values())))
        np.savez(folder / f"inputs{number}.npz", **feed)
        np.savez(folder / f"outputs{number}.npz", *(x.numpy() for x in results))
    paddle.jit.save(
        paddle.jit.to_static(function, specs, full_graph=True), str(folder / "inference")
    )
    with paddle.pir_utils.IrGuard(), paddle.static.scope_guard(paddle.static.Scope()):
        executor = paddle.static.Executor(paddle.CPUPlace())
        program, _, _ = paddle.static.load_inference_model(str(folder / "inference"), executor)
        with decomp.prim_guard():
            paddle.base.core._set_prim_all_enabled(True)
            decomp.decompose(program, [])
            paddle.base.core._set_prim_all_enabled(False)
    (folder / "primitives").mkdir(exist_ok=True)
    paddle.base.core.serialize_pir_program(program, str(folder / "primitives" / "inference.json"))
    if (weights := folder / "inference.pdiparams").exists():
        (folder / "primitives" / weights.name).write_bytes(weights.read_bytes())


def save_case(folder, function):
    random, names = np.random.default_rng(0), inspect.signature(function).parameters
    feeds = []
    for sizes, rounds in (([2, 9, 8], 5), ([3, 7, 12], 0)):
        shapes = {
            x: [n or sizes[max(axis - 1, 0)] for axis, n in enumerate(SHAPES[x])] for x in names
        }
        feeds.append(
            {
                x: np.array(rounds)
                if x == "rounds"
                else draw(random, shapes[x], TYPES.get(x, "float32"))
                for x in names
            }
        )
    save(folder, function, feeds)


def save_model(folder, make, dtype, shapes):
    paddle.seed(0)
    model, random = make(), np.random.default_rng(0)
    feeds = [{"x": draw(random, shape, dtype)} for shape in shapes]
    # With the statistics of a real batch, the signal neither fades nor grows from layer to layer.
    for layer in model.sublayers():
        if isinstance(layer, paddle.nn.BatchNorm2D):
            layer._momentum = 0.0
    with paddle.no_grad():
        model(paddle.to_tensor(draw(random, [4, *shapes[0][1:]], dtype)))
    model.eval()
    save(folder, model, feeds)


def save_by_hand(folder):
    """Only a program that is built operation by operation has these."""
    with paddle.pir_utils.IrGuard():
        program, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(program, startup):
            x = paddle.static.data("x", [None, 3])
            weight = paddle.create_parameter([3], "float32")
            listed = paddle._C_ops.assign_value(
                [3], paddle.float32, [1.0, 2.0, 3.0], paddle.CPUPlace()
            )
            chosen = paddle.static.nn.cond(x.sum() > 0, lambda: x * weight, lambda: x + listed)
            paddle._pir_ops.set_parameter(weight * 2, "doubled")
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        paddle.static.save_inference_model(
            str(folder / "inference"), [x], [chosen], executor, program=program
        )
        saved, _, fetched = paddle.static.load_inference_model(str(folder / "inference"), executor)
        for number, feed in enumerate(
            ({"x": np.float32([[1, 2, 3]])}, {"x": -np.eye(3, dtype="f")})
        ):
            np.savez(folder / f"inputs{number}.npz", **feed)
            np.savez(folder / f"outputs{number}.npz", *executor.run(saved, feed, fetched))


if __name__ == "__main__":
    paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
    for name in sys.argv[2:] or [*CASES, *MODELS, "by_hand"]:
        if name == "by_hand":
            save_by_hand(Path(sys.argv[1], name))
        elif name in CASES:
            save_case(Path(sys.argv[1], name), CASES[name])
        else:
            save_model(Path(sys.argv[1], name), *MODELS[name])
