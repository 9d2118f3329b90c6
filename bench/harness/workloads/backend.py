"""Hugging Face's models, unchanged, under each backend of `torch.compile`."""

import os
import tempfile
from typing import Any

import torch

from bench.models.hugging_face import batch_for, pretrained

from . import Workload
from .pytorch import compiled
from .training import in_turn

LENGTH = 128
RATE = 1e-5
# The processes are killed, so their scratch files go in the folder that the harness removes.
_SCRATCH = os.environ["PLAIT_CACHE_DIR"]


def _model_and_batch(name: str, samples: int, is_channels_last: bool) -> tuple[Any, Any]:
    model = pretrained(name)
    batch = batch_for(name, model, samples, LENGTH)
    if is_channels_last:
        model.to(memory_format=torch.channels_last)
        batch["pixel_values"] = batch["pixel_values"].to(memory_format=torch.channels_last)
    return model, batch


def _under(backend: str, model: Any, is_frozen: bool = False) -> Any:
    """Compiles with an empty cache. A frozen model's weights are promised not to change."""
    os.makedirs(_SCRATCH, exist_ok=True)
    for variable in ("PLAIT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        os.environ[variable] = tempfile.mkdtemp(dir=_SCRATCH)
    torch._inductor.config.freezing = is_frozen
    if backend == "inductor":
        return compiled(model)
    options = {"strict": True, "pack_weights": is_frozen} if backend == "plait" else None
    return model if backend == "none" else torch.compile(model, backend=backend, options=options)


def inference(
    name: str, samples: int, backend: str, is_channels_last: bool = False, is_frozen: bool = False
) -> Workload:
    model, batch = _model_and_batch(name, samples, is_channels_last)
    labels = batch.pop("labels")
    if model.config.is_encoder_decoder:
        batch["decoder_input_ids"] = labels
    forward = torch.inference_mode()(_under(backend, model, is_frozen).__call__)
    return Workload(lambda: forward(**batch).logits.numpy())


def training(name: str, samples: int, backend: str, is_channels_last: bool = False) -> Workload:
    """Dropout is off, so that the losses can be compared. Batch norm is not."""
    model, batch = _model_and_batch(name, samples, is_channels_last)
    for module in model.modules():
        module.training = isinstance(module, torch.nn.BatchNorm2d)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    forward = _under(backend, model)

    def step(given: Any, _: None) -> Any:
        optimizer.zero_grad()
        loss = forward(**given).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return in_turn(step, [(batch, None)])
