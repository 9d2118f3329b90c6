"""Exports a published model from PyTorch to ONNX, with open batch, length and image sizes.

It runs in an environment of its own, with requirements/exporters.txt. Usage: NAME SOURCE FOLDER,
where SOURCE is the folder with the model's checkpoint.

A decoder takes its cache as `past.LAYER.key` and `past.LAYER.value`, which may be empty, and gives
it back as `present...`. An encoder gives its decoder's `cross...` keys and values, once for a text.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import transformers

Tensors = dict[str, Any]
Forward = Callable[[Tensors], Tensors]

IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
# The open axes of each input and output, by the first part of its name.
AXES = {
    "pixel_values": IMAGE_AXES,
    "pixel_mask": {0: "batch", 1: "height", 2: "width"},
    "audio": {0: "batch", 1: "samples"},
    "input_ids": {0: "batch", 1: "length"},
    "token_type_ids": {0: "batch", 1: "length"},
    "attention_mask": {0: "batch", 1: "total_length"},
    "source_mask": {0: "batch", 1: "source_length"},
    "past": {0: "batch", 2: "past_length"},
    "present": {0: "batch", 2: "total_length"},
    "cross": {0: "batch", 2: "source_length"},
}


def export(model: Any, forward: Forward, example: Tensors, path: Path) -> None:
    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(forward(dict(zip(example, inputs, strict=True))).values())

    outputs = list(forward(example))
    axes = {name: AXES.get(name.split(".")[0], {0: "batch"}) for name in [*example, *outputs]}
    torch.onnx.export(
        Positional().eval(),
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def pick(results: Any, *names: str) -> Tensors:
    return {name: results[name] for name in names}


def tokens(length: int) -> Any:
    return torch.randint(1, 1000, (2, length))


def padding_mask(length: int) -> Any:
    return (torch.arange(length) < torch.tensor([[length], [length - 1]])).long()


def name_cache(kind: str, layers: Iterable[tuple[Any, Any]]) -> Tensors:
    return {
        f"{kind}.{number}.{part}": tensor
        for number, layer in enumerate(layers)
        for part, tensor in zip(("key", "value"), layer, strict=True)
    }


def example_cache(kind: str, layers: int, heads: int, length: int) -> Tensors:
    return name_cache(kind, [torch.randn(2, 2, heads, length, 64).unbind() for _ in range(layers)])


def read_cache(kind: str, inputs: Tensors) -> Any:
    tensors = [tensor for name, tensor in inputs.items() if name.startswith(f"{kind}.")]
    cache = transformers.DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))
    # Filling the cache joins each tensor to an empty one, which would stay in the graph as a copy.
    for layer, keys, values in zip(cache.layers, tensors[::2], tensors[1::2], strict=True):
        layer.keys, layer.values = keys, values
    return cache


def decode(model: Any, inputs: Tensors, **arguments: Any) -> Tensors:
    cache = own = read_cache("past", inputs)
    if model.config.is_encoder_decoder:
        cache = transformers.EncoderDecoderCache(own, read_cache("cross", inputs))
    logits = model(**arguments, past_key_values=cache, use_cache=True).logits
    return {"logits": logits} | name_cache("present", ((x.keys, x.values) for x in own.layers))


def cross_cache(states: Any, projections: Iterable[tuple[Any, Any]], heads: int) -> Tensors:
    def project(linear: Any) -> Any:
        return linear(states).view(states.shape[0], -1, heads, 64).transpose(1, 2)

    return name_cache("cross", ((project(key), project(value)) for key, value in projections))


def unread_states(inputs: Tensors) -> tuple[Any]:
    """Given the cross cache, a decoder reads only the shape of the encoder's states."""
    return (inputs["cross.0.key"][:, 0],)


def export_resnet(source: Path, folder: Path) -> None:
    model = transformers.ResNetForImageClassification.from_pretrained(source)
    example = {"pixel_values": torch.randn(2, 3, 64, 96)}
    export(model, lambda x: pick(model(**x), "logits"), example, folder / "model.onnx")


def export_vit(source: Path, folder: Path) -> None:
    model = transformers.ViTForImageClassification.from_pretrained(source)

    def forward(inputs: Tensors) -> Tensors:
        return pick(model(**inputs, interpolate_pos_encoding=True), "logits")

    export(model, forward, {"pixel_values": torch.randn(2, 3, 64, 96)}, folder / "model.onnx")


def export_bert(source: Path, folder: Path) -> None:
    model = transformers.BertModel.from_pretrained(source)
    mask = padding_mask(9)
    example = {"input_ids": tokens(9), "attention_mask": mask, "token_type_ids": 0 * mask}

    def forward(inputs: Tensors) -> Tensors:
        return pick(model(**inputs), "last_hidden_state", "pooler_output")

    export(model, forward, example, folder / "model.onnx")


def export_gpt2(source: Path, folder: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained(source)
    example = {"input_ids": tokens(3), "attention_mask": padding_mask(8)}
    example |= example_cache("past", model.config.n_layer, model.config.n_head, 5)

    def forward(inputs: Tensors) -> Tensors:
        return decode(model, inputs, **pick(inputs, "input_ids", "attention_mask"))

    export(model, forward, example, folder / "model.onnx")


def export_t5(source: Path, folder: Path) -> None:
    model = transformers.T5ForConditionalGeneration.from_pretrained(source)
    layers, heads = model.config.num_decoder_layers, model.config.num_heads
    attentions = [block.layer[1].EncDecAttention for block in model.decoder.block]

    def encoder(inputs: Tensors) -> Tensors:
        states = model.encoder(inputs["input_ids"], inputs["source_mask"]).last_hidden_state
        return cross_cache(states, ((x.k, x.v) for x in attentions), heads)

    def decoder(inputs: Tensors) -> Tensors:
        return decode(
            model,
            inputs,
            decoder_input_ids=inputs["input_ids"],
            attention_mask=inputs["source_mask"],
            encoder_outputs=unread_states(inputs),
        )

    example = {"input_ids": tokens(9), "source_mask": padding_mask(9)}
    export(model, encoder, example, folder / "encoder.onnx")
    example |= {"input_ids": tokens(3)} | example_cache("past", layers, heads, 5)
    example |= example_cache("cross", layers, heads, 9)
    export(model, decoder, example, folder / "decoder.onnx")


def log_mel(audio: Any, features: Any) -> Any:
    """What Whisper's encoder reads: the spectrogram of 30 seconds, in log-mel units."""
    padded = torch.nn.functional.pad(audio, (0, features.n_samples - audio.shape[1]))
    window = torch.from_numpy(transformers.audio_utils.window_function(features.n_fft)).float()
    spectrum = torch.stft(
        padded, features.n_fft, features.hop_length, window=window, return_complex=False
    )
    power = spectrum[:, :, :-1].square().sum(-1)
    levels = (torch.from_numpy(features.mel_filters.T).float() @ power).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


def export_whisper(source: Path, folder: Path) -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(source)
    features = transformers.WhisperFeatureExtractor.from_pretrained(source)
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    attentions = [layer.encoder_attn for layer in model.model.decoder.layers]

    def encoder(inputs: Tensors) -> Tensors:
        states = model.model.encoder(log_mel(inputs["audio"], features)).last_hidden_state
        return cross_cache(states, ((x.k_proj, x.v_proj) for x in attentions), heads)

    def decoder(inputs: Tensors) -> Tensors:
        return decode(
            model,
            inputs,
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=unread_states(inputs),
        )

    export(model, encoder, {"audio": torch.randn(1, 16000)}, folder / "encoder.onnx")
    example = {"input_ids": tokens(3)} | example_cache("past", layers, heads, 5)
    example |= example_cache("cross", layers, heads, 9)
    export(model, decoder, example, folder / "decoder.onnx")


def backbone_renaming() -> dict[str, str]:
    """From the names in DETR's checkpoint, which are timm's, to those of Transformers' ResNet."""
    renaming = {
        r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
        r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    }
    parts = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}
    for layer in range(3):
        parts[f"conv{layer + 1}"] = f"layer.{layer}.convolution"
        parts[f"bn{layer + 1}"] = f"layer.{layer}.normalization"
    for stage in range(4):
        for old, new in parts.items():
            renaming[rf"layer{stage + 1}\.(\d+)\.{old}"] = (
                rf"encoder.stages.{stage}.layers.\1.{new}"
            )
    return renaming


def export_detr(source: Path, folder: Path) -> None:
    config = transformers.DetrConfig.from_pretrained(source)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    model, report = transformers.DetrForObjectDetection.from_pretrained(
        source, config=config, key_mapping=backbone_renaming(), output_loading_info=True
    )
    if report["missing_keys"]:
        sys.exit(f"The checkpoint lacks {report['missing_keys']}")
    mask = padding_mask(160)[:, None].repeat(1, 128, 1)
    example = {"pixel_values": torch.randn(2, 3, 128, 160), "pixel_mask": mask}

    def forward(inputs: Tensors) -> Tensors:
        return pick(model(**inputs), "logits", "pred_boxes")

    export(model, forward, example, folder / "model.onnx")


EXPORTS = {
    "resnet50": export_resnet,
    "vit": export_vit,
    "bert": export_bert,
    "gpt2": export_gpt2,
    "t5": export_t5,
    "whisper": export_whisper,
    "detr": export_detr,
}

if __name__ == "__main__":
    name, source, folder = sys.argv[1:]
    with torch.no_grad():
        EXPORTS[name](Path(source), Path(folder))
