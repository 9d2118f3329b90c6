"""What a contender's process runs.

These modules are imported in three environments, and share no library but NumPy.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# Where exported models are kept.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plait-dev" / "models"
REPOSITORIES = {
    "resnet50": "microsoft/resnet-50",
    "mobilenet": "timm/mobilenetv2_100.ra_in1k",
    "vit": "google/vit-base-patch16-224",
    "bert": "google-bert/bert-base-uncased",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5": "google-t5/t5-small",
    "whisper": "openai/whisper-tiny",
    "whisper-mel": "openai/whisper-tiny",
    "detr": "facebook/detr-resnet-50",
}

Feed = dict[str, NDArray[Any]]


@dataclass
class Workload:
    # Does the work once, and returns when its result exists.
    step: Callable[[], Any]
    # What the contenders must agree on, if the result of a step depends on the steps before it.
    evidence: Callable[[], Any] | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0))
