"""Writes padded batches to tests/hub/padded, and what transformers computes from them with the tiny models.

It needs torch and transformers. The tests need only what it wrote.
"""

from pathlib import Path

import torch
from make_folders import FOLDERS, MODELS, VOCABULARY
from safetensors.torch import save_file

PADDED = Path(__file__).parent / "padded"
# No padding, padding at the start, at the end and inside, and nothing else.
MASK = torch.tensor([list(map(int, row)) for row in ("1111111", "0001111", "1111100", "1100111", "0000000")])


def batches():
    torch.manual_seed(0)
    ids = torch.randint(VOCABULARY, MASK.shape)
    masked = {"input_ids": ids, "attention_mask": MASK.bool(), "labels": ids.masked_fill(MASK == 0, -100)}
    positions = torch.arange(MASK.shape[1]).repeat(len(MASK), 1)
    positions[0] += 3
    positions[1] = (MASK[1].cumsum(0) - 1).masked_fill(MASK[1] == 0, 1)
    return {"masked": masked, "placed": masked | {"attention_mask": MASK.float(), "position_ids": positions}}


def results_of(name, inputs):
    model = MODELS[name][0].from_pretrained(FOLDERS / name / "model", dtype=torch.float32).eval()
    result = model(**inputs)
    result.loss.backward()
    # The first parameter is the embedding, whose gradient has passed through every layer.
    key, embedding = next(model.named_parameters())
    return {"logits": result.logits, "loss": result.loss, f"grad.{key}": embedding.grad}


if __name__ == "__main__":
    PADDED.mkdir(exist_ok=True)
    for case, batch in batches().items():
        save_file(batch, PADDED / f"{case}.safetensors")
        for family in sorted(MODELS.keys() - {"bert"}):
            save_file(results_of(family, batch), PADDED / f"{case}-{family}.safetensors")
