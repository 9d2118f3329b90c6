"""Sets up each runtime as an engine, with its best settings, on a file or a published model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench.harness.operations import named_sizes
from bench.harness.runner import Engine, Harness
from bench.models import Feed, conversions
from bench.models.real_models import converted

ORT = "ONNX Runtime"
TORCH_MODES = {"eager": "PyTorch eager", "compiled": "torch.compile"}


def on_file(name: str, runtime: str, path: Path, feeds: list[Feed], **settings: Any) -> Engine:
    arguments = {"runtime": runtime, "path": str(path), "feeds": feeds, "settings": settings}
    return Engine(name, runtime, "sessions.inference", arguments)


def plait(path: Path, feed: Feed, name: str = "Plait", **settings: Any) -> Engine:
    return on_file(name, "plait", path, [feed], **settings)


def onnx_runtime(path: Path, feed: Feed, name: str = ORT, **settings: Any) -> Engine:
    """ONNX Runtime is told the sizes in advance, which lets it fold more of the graph."""
    return on_file(name, "onnxruntime", path, [feed], sizes=named_sizes(path, feed), **settings)


def openvino(path: Path, feed: Feed) -> Engine:
    shapes = {name: array.shape for name, array in feed.items()}
    return on_file("OpenVINO", "openvino", path, [feed], shapes=shapes)


def tuned(harness: Harness, name: str, original: Callable[[], Path], family: str) -> list[Path]:
    """Returns the file after ONNX Runtime's offline optimiser, if that runtime takes part."""
    if "onnxruntime" not in harness.peers:
        return []
    return [converted(f"{name}-tuned", original, partial(conversions.to_tuned, family=family))]


def pytorch(factory: str, has_images: bool = False, **arguments: Any) -> list[Engine]:
    """Inductor chooses the layout of convolutions itself, so only eager mode tries both."""
    entries: list[tuple[str, str, dict[str, bool]]] = [("eager", TORCH_MODES["eager"], {})]
    layout = {"is_channels_last": True} if has_images else {}
    if has_images:
        entries.append(("eager", f"{TORCH_MODES['eager']}, channels last", layout))
    entries.append(("compiled", TORCH_MODES["compiled"], layout))
    return [
        Engine(name, mode, factory, arguments | extra | {"is_compiled": mode == "compiled"})
        for mode, name, extra in entries
    ]
