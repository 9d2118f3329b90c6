"""A step of LoRA training on all layers of the blocks, with AdamW and clipping."""

import numpy as np

from . import Workload

RANK, ALPHA = 8, 16


def on_plait(folder: str, rows: list[list[int]], learned: int) -> Workload:
    from plait import lm
    from plait.lm._lora import Trainer

    trainer = Trainer(lm.load(folder, quantize="q4_0"), RANK, ALPHA, rate=1e-12, steps=9)
    examples = [(row, [n >= len(row) - learned for n in range(len(row))]) for row in rows]
    return Workload(lambda: np.array(trainer.step(examples)))


def on_peft(folder: str, rows: list[list[int]], learned: int, texts: int) -> Workload:
    """It takes `texts` at a time, and like Plait computes only the logits that it learns from."""
    import peft
    import torch
    import transformers

    base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(
        base, peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear")
    )
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, 1e-12, weight_decay=0, fused=True)

    def step() -> object:
        total = 0.0
        for batch in torch.tensor(rows).split(texts):
            logits = model(batch[:, :-1], logits_to_keep=learned, use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), batch[:, -learned:].flatten()
            )
            (loss * len(batch) / len(rows)).backward()
            total += loss.item() * len(batch) / len(rows)
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        optimizer.zero_grad()
        return np.array(total)

    return Workload(step)
