"""save_programs.py FOLDER [NAME...]: has Paddle save programs, and what it computes for two calls.

Each gets a folder with its calls, and inside it one with the program decomposed into primitives.
"""

import inspect
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import inference
from paddle.decomposition import decomp
from paddle_cases import CASES, SHAPES, TYPES
from paddle_models import MODELS

ROWS = np.float32([[1, 2, 3], [5, -7, 11]])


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


def save_calls(folder, program, outputs, feeds):
    executor = paddle.static.Executor(paddle.CPUPlace())
    for number, feed in enumerate(feeds):
        np.savez(folder / f"inputs{number}.npz", **feed)
        np.savez(folder / f"outputs{number}.npz", *executor.run(program, feed, outputs))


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
        save_calls(folder, saved, fetched, [{"x": ROWS[:1]}, {"x": -ROWS}])
    save_optimized(folder)


def save_optimized(folder):
    """The predictor can save a program after its own passes, which make constants in memory."""
    config = inference.Config(str(folder / "inference.json"), str(folder / "inference.pdiparams"))
    config.disable_mkldnn()
    config.enable_save_optim_model(True)
    (folder / "optimized").mkdir(exist_ok=True)
    config.set_optim_cache_dir(str(folder / "optimized"))
    inference.create_predictor(config)


def translate(folder, add_operators):
    """Saves what Paddle 3 makes of a program in Paddle 2's form, and gives it with its outputs."""
    with paddle.pir_utils.OldIrGuard(), paddle.static.program_guard(old := paddle.static.Program()):
        inputs = add_operators(old.global_block())
        paddle.static.io.prepend_feed_ops(old, inputs)
        program = paddle.pir.translate_to_pir(old.desc)
    outputs = program.global_block().ops[-1].results()[:2]
    for number, output in enumerate(outputs):
        end = len(program.global_block().ops)
        paddle.base.libpaddle.pir.append_shadow_output(program, output, f"output{number}", end)
    folder.mkdir(parents=True, exist_ok=True)
    paddle.base.core.serialize_pir_program(program, str(folder / "inference.json"))
    return program, outputs


def declare(block, **types):
    return [
        block.create_var(name=name, dtype=dtype, shape=shape, need_check_feed=True)
        for name, (dtype, shape) in types.items()
    ]


def save_selection(folder):
    def add_operators(block):
        x, mask, y = declare(
            block, x=("float32", [-1, 3]), mask=("int32", [1]), y=("float32", [-1, 1])
        )
        first, second, third = paddle.split(x, 3, 1)
        choices = [paddle.scale(first, 2.0), paddle.add(second, third)]
        block.append_op(
            type="select_input", inputs={"X": choices, "Mask": mask}, outputs={"Out": y}
        )
        return ["x", "mask"]

    program, outputs = translate(folder, add_operators)
    with paddle.pir_utils.IrGuard():
        feeds = [{"x": ROWS[: n + 1], "mask": np.int32([n])} for n in (0, 1)]
        save_calls(folder, program, outputs, feeds)


def save_top_p(folder):
    """Only a build for GPUs has this kernel, so the operator is added past Paddle's checks."""

    def add_operators(block):
        floats, integers = ("float32", [-1, 1]), ("int64", [-1, 1])
        declare(block, x=("float32", [-1, 3]), ps=floats)
        outputs = declare(block, out=floats, ids=integers, topk_scores=floats, topk_ids=integers)
        operator = block.desc.append_op()
        operator.set_type("top_p_sampling")
        for name in ("x", "ps"):
            operator.set_input(name, [name])
        for output in outputs:
            operator.set_output(output.name, [output.name])
        operator._set_attr("mode", "truncated")
        operator.check_attrs()
        block._sync_with_cpp()
        return ["x", "ps"]

    translate(folder, add_operators)


BUILT = {"by_hand": save_by_hand, "selection": save_selection, "top_p": save_top_p}


if __name__ == "__main__":
    paddle.set_flags({"FLAGS_prim_enable_dynamic": True})
    for name in sys.argv[2:] or [*CASES, *MODELS, *BUILT]:
        if name in BUILT:
            BUILT[name](Path(sys.argv[1], name))
        elif name in CASES:
            save_case(Path(sys.argv[1], name), CASES[name])
        else:
            save_model(Path(sys.argv[1], name), *MODELS[name])
