"""Exports small encoders with both of PyTorch's exporters, and saves PyTorch's own results.

It runs in an environment of its own, with requirements/exporters.txt. Usage: FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

SIZES = {
    "vocab_size": 100,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
}
TOKENS = dict.fromkeys(["pad", "bos", "eos", "cls", "sep"], 0)
FAMILIES = {
    "bert-eager": (transformers.BertConfig(**SIZES), "eager"),
    "bert": (transformers.BertConfig(**SIZES), "sdpa"),
    "roberta": (transformers.RobertaConfig(**SIZES), "sdpa"),
    "distilbert": (transformers.DistilBertConfig(**SIZES), "sdpa"),
    "mpnet": (transformers.MPNetConfig(**SIZES), "eager"),
    "deberta": (
        transformers.DebertaV2Config(
            **SIZES, relative_attention=True, position_buckets=16, pos_att_type=["p2c", "c2p"]
        ),
        "eager",
    ),
    "modernbert": (
        transformers.ModernBertConfig(**SIZES, **{f"{k}_token_id": v for k, v in TOKENS.items()}),
        "sdpa",
    ),
}
EXPORTS = {
    "script14": (False, 14),
    "script17": (False, 17),
    "dynamo20": (True, 20),
    "dynamo23": (True, 23),
}


class States(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def batch(rows, length):
    mask = torch.ones(rows, length, dtype=torch.long)
    mask[1:, length // 2 :] = 0
    return {"input_ids": torch.randint(3, 100, (rows, length)), "attention_mask": mask}


def export(model, path, dynamo, opset):
    example = batch(2, 9)
    axes = {name: {0: "batch", 1: "length"} for name in example}
    dynamic = {"dynamic_shapes" if dynamo else "dynamic_axes": axes}
    torch.onnx.export(
        model,
        tuple(example.values()),
        path,
        input_names=list(example),
        dynamo=dynamo,
        opset_version=opset,
        **dynamic,
    )


def main(folder):
    torch.manual_seed(0)
    for family, (config, attention) in FAMILIES.items():
        model = States(
            transformers.AutoModel.from_config(config, attn_implementation=attention)
        ).eval()
        for number, feed in enumerate([batch(3, 37), batch(1, 5)]):
            np.savez(folder / f"{family}.{number}.npz", expected=model(**feed).detach(), **feed)
        for name, (dynamo, opset) in EXPORTS.items():
            export(model, folder / f"{family}.{name}.onnx", dynamo, opset)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
