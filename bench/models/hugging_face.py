"""Published models as Transformers has them, each with a head that gives a loss."""

from typing import Any, NamedTuple

from bench.models import REPOSITORIES


class Model(NamedTuple):
    label: str
    # The class in Transformers.
    kind: str


MODELS = {
    "bert": Model("BERT-base", "BertForMaskedLM"),
    "gpt2": Model("GPT-2", "GPT2LMHeadModel"),
    "smollm2": Model("SmolLM2-135M", "LlamaForCausalLM"),
    "t5": Model("T5-small", "T5ForConditionalGeneration"),
    "vit": Model("ViT-base", "ViTForImageClassification"),
    "resnet50": Model("ResNet-50", "ResNetForImageClassification"),
}
IMAGE_MODELS = ("vit", "resnet50")


def pretrained(name: str) -> Any:
    import torch
    import transformers

    kind = getattr(transformers, MODELS[name].kind)
    model = kind.from_pretrained(REPOSITORIES[name], dtype=torch.float32, use_safetensors=True)
    return with_a_known_loss(model)


def with_a_known_loss(model: Any) -> Any:
    """GPT-2 would log that it has no loss type, and Dynamo cannot trace a logger."""
    if model.config.model_type == "gpt2":
        model.loss_type = "ForCausalLM"
    return model


def batch_for(name: str, model: Any, samples: int, length: int) -> dict[str, Any]:
    """Makes seeded inputs and their labels. An image has the size that the model was made for."""
    import torch

    generator = torch.Generator().manual_seed(length)
    if name in IMAGE_MODELS:
        side = getattr(model.config, "image_size", 224)
        images = torch.randn(samples, 3, side, side, generator=generator)
        return {"pixel_values": images, "labels": torch.arange(samples) % 2}
    tokens = torch.randint(1, 1000, (samples, length), generator=generator)
    return {
        "input_ids": tokens,
        "attention_mask": torch.ones_like(tokens),
        "labels": tokens.clone(),
    }
