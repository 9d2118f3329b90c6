"""use_library.py LIBRARY RUNTIME FILE: does a library's usual work, and saves the results.

This runs in the environment of requirements/libraries.txt. RUNTIME is "plait" or "onnxruntime".
"""

import sys
from pathlib import Path

import numpy as np

TEXTS = [
    "A compiler fuses the operators of a graph.",
    "Short.",
    "Bread needs flour and yeast. " * 9,
]
ENCODER = "Xenova/all-MiniLM-L6-v2"


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), 384)
    return {"vectors": list(TextEmbedding(ENCODER).embed(TEXTS))}


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    choice = {"file_name": "onnx/model.onnx"}
    model = SentenceTransformer(ENCODER, backend="onnx", model_kwargs=choice)
    return {"vectors": model.encode(TEXTS, batch_size=2)}


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    engine, results = RapidOCR(), {}
    for width, lines in [(640, ["Invoice 2041", "Total due 87.50"]), (420, ["Platform nine"])]:
        page = Image.new("RGB", (width, 90 * len(lines) + 40), "white")
        for n, line in enumerate(lines):
            ImageDraw.Draw(page).text((20, 30 + 90 * n), line, "black", font_size=44)
        found = engine(np.asarray(page))
        assert [text.replace(" ", "") for text in found.txts] == [x.replace(" ", "") for x in lines]
        results |= {f"boxes {width}": found.boxes, f"scores {width}": found.scores}
    return results


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model, results = load_silero_vad(onnx=True), {}
    for rate in (16000, 8000):
        time = np.arange(3 * rate) / rate
        phase = 2 * np.pi * np.cumsum(130 + 30 * np.sin(5 * time)) / rate
        vowel = sum(np.sin(n * phase) / (1 + abs(n - 5)) for n in range(1, 25))
        sound = 0.1 * vowel * (np.sin(4 * time) > 0)
        results[f"speech {rate}"] = model.audio_forward(torch.tensor(sound).float(), rate)
    return results


def magika():
    from magika import Magika

    files = [__file__, sys.executable, Path(__file__).parents[2] / "README.md"]
    found = [x.prediction for x in Magika().identify_paths([Path(x).resolve() for x in files])]
    assert [str(x.output.label) for x in found] == ["python", "elf", "markdown"]
    return {"scores": [x.score for x in found]}


def main(library, runtime, destination):
    if runtime == "plait":
        import plait.onnx

        plait.onnx.install()
    np.savez(destination, **globals()[library]())
    assert ("onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()) == (
        runtime != "plait"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
