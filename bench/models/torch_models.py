"""Published models in PyTorch, to export and to time. They need requirements/exporters.txt.

A decoder takes its cache as `past.LAYER.key` and `past.LAYER.value`, which may be empty, and gives
it back as `present...`. An encoder gives its decoder's `cross...` keys and values, once for a text.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
import transformers

from bench.models.mobilenet import MobileNetV2

Tensors = dict[str, Any]


class Part(NamedTuple):
    """The source of one ONNX file: `forward` uses `model`, and takes inputs like `example`."""

    model: Any
    forward: Callable[[Tensors], Tensors]
    example: Tensors


Parts = dict[str, Part]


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


def load_resnet(source: Path) -> Parts:
    model = transformers.ResNetForImageClassification.from_pretrained(source)
    example = {"pixel_values": torch.randn(2, 3, 64, 96)}
    return {"model": Part(model, lambda x: pick(model(**x), "logits"), example)}


def load_vit(source: Path) -> Parts:
    model = transformers.ViTForImageClassification.from_pretrained(source)

    def forward(inputs: Tensors) -> Tensors:
        return pick(model(**inputs, interpolate_pos_encoding=True), "logits")

    return {"model": Part(model, forward, {"pixel_values": torch.randn(2, 3, 64, 96)})}


def load_mobilenet(source: Path) -> Parts:
    model = MobileNetV2()
    model.load_state_dict(safetensors.torch.load_file(source / "model.safetensors"))
    example = {"pixel_values": torch.randn(2, 3, 64, 96)}
    return {"model": Part(model.eval(), lambda x: {"logits": model(x["pixel_values"])}, example)}


def load_bert(source: Path, has_pooler: bool = True) -> Parts:
    model = transformers.BertModel.from_pretrained(source, add_pooling_layer=has_pooler)
    mask = padding_mask(9)
    example = {"input_ids": tokens(9), "attention_mask": mask, "token_type_ids": 0 * mask}
    outputs = ["last_hidden_state", *["pooler_output"] * has_pooler]
    return {"model": Part(model, lambda x: pick(model(**x), *outputs), example)}


def load_language_model(source: Path) -> Parts:
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    heads = getattr(model.config, "num_key_value_heads", model.config.num_attention_heads)
    example = {"input_ids": tokens(3), "attention_mask": padding_mask(8)}
    example |= example_cache("past", model.config.num_hidden_layers, heads, 5)

    def forward(inputs: Tensors) -> Tensors:
        return decode(model, inputs, **pick(inputs, "input_ids", "attention_mask"))

    return {"model": Part(model, forward, example)}


def load_t5(source: Path) -> Parts:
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

    text = {"input_ids": tokens(9), "source_mask": padding_mask(9)}
    example = text | {"input_ids": tokens(3)} | example_cache("past", layers, heads, 5)
    example |= example_cache("cross", layers, heads, 9)
    return {"encoder": Part(model, encoder, text), "decoder": Part(model, decoder, example)}


def log_mel(audio: Any, features: Any) -> Any:
    """Computes the input of Whisper's encoder: the spectrogram of 30 seconds, in log-mel units."""
    padded = torch.nn.functional.pad(audio, (0, features.n_samples - audio.shape[1]))
    window = torch.from_numpy(transformers.audio_utils.window_function(features.n_fft)).float()
    spectrum = torch.stft(
        padded, features.n_fft, features.hop_length, window=window, return_complex=False
    )
    power = spectrum[:, :, :-1].square().sum(-1)
    levels = (torch.from_numpy(features.mel_filters.T).float() @ power).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.amax((1, 2), keepdim=True) - 8) + 4) / 4


def load_whisper(source: Path) -> Parts:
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

    sound = {"audio": torch.randn(1, 16000)}
    example = {"input_ids": tokens(3)} | example_cache("past", layers, heads, 5)
    example |= example_cache("cross", layers, heads, 9)
    return {"encoder": Part(model, encoder, sound), "decoder": Part(model, decoder, example)}


def load_whisper_mel(source: Path) -> Parts:
    """Loads the encoder alone, which goes from a spectrogram to its states."""
    model = transformers.WhisperModel.from_pretrained(source).encoder
    example = {"input_features": torch.randn(2, 80, 3000)}
    return {"model": Part(model, lambda x: pick(model(**x), "last_hidden_state"), example)}


def backbone_renaming() -> dict[str, str]:
    """Maps the names in DETR's checkpoint, which are timm's, to those of Transformers' ResNet."""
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


def load_detr(source: Path) -> Parts:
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

    return {"model": Part(model, forward, example)}


# Each loader takes the folder with the model's checkpoint.
LOADERS: dict[str, Callable[[Path], Parts]] = {
    "resnet50": load_resnet,
    "mobilenet": load_mobilenet,
    "vit": load_vit,
    "bert": load_bert,
    "minilm": partial(load_bert, has_pooler=False),
    "gpt2": load_language_model,
    "smollm2": load_language_model,
    "t5": load_t5,
    "whisper": load_whisper,
    "whisper-mel": load_whisper_mel,
    "detr": load_detr,
}
