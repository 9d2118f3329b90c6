"""The models that the benchmarks time, and that the tests check.

Every engine's environment imports this file, so it needs no library but NumPy.
"""

import os
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# Exported and converted models are kept in this folder.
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
