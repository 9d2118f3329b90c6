"""Trains a LoRA adapter on a model's packed weights, and saves it as PEFT does."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from .. import _core
from .._core import Error, Tensor, optim
from .._jit.compiled import jit
from ._examples import Example
from ._model import Model


class Trainer:
    """AdamW with clipped gradients. The rate rises for a tenth of the steps, and falls to 0."""

    def __init__(self, model: Model, rank: int, alpha: float, rate: float, steps: int) -> None:
        self._native, self._rank, self._alpha = model._native, rank, alpha
        self.weights = self._native.new_adapter(rank)
        warmup = steps // 10
        schedule = optim.cosine_schedule(rate, steps - warmup)
        self.optimizer = optimizer = optim.AdamW(
            self.weights,
            optim.warmup_schedule(warmup, schedule) if warmup else schedule,
            weight_decay=0,
        )

        def update(gradients: dict[str, Tensor]) -> None:
            optimizer.step(optim.clip_grad_norm(gradients, 1.0)[0])

        self._update = jit(update)

    def loss(self, examples: Sequence[Example]) -> float:
        return self._native.adapter_loss(self.weights, self._alpha / self._rank, examples, False)[0]

    def step(self, examples: Sequence[Example]) -> float:
        """Gives the loss before the update."""
        loss, gradients = self._native.adapter_loss(
            self.weights, self._alpha / self._rank, examples, True
        )
        if not math.isfinite(loss):
            raise Error("the loss is no longer finite: start again with a lower --learning-rate")
        self._update(gradients)
        return loss

    def save_adapter(self, folder: Path, base_model: str) -> None:
        settings = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": self._rank,
            "lora_alpha": self._alpha,
            "lora_dropout": 0.0,
            "bias": "none",
            # GPT-2 keeps its matrices transposed.
            "fan_in_fan_out": any(".c_" in name for name in self.weights),
            "target_modules": sorted({name.split(".")[-3] for name in self.weights}),
        }
        _core.save_safetensors(folder / "adapter_model.safetensors", self.weights, {"format": "pt"})
        (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n")
