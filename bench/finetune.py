"""Fine-tunes the published GPT-2 on the manual's text in shardc and in transformers, and compares the two."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import ROOT, SHARDC, gpt2_folder, gpt2_parser
from torch.nn import functional
from torch_peer import adamw
from transformers import AutoModelForCausalLM, AutoTokenizer

STEPS, BATCH, LENGTH = 10, 4, 128
RATE, WEIGHT_DECAY, CLIP = 1e-4, 0.01, 1.0
TOLERANCE = 1e-3


def loss_of(model: torch.nn.Module, tokens: torch.Tensor, step: int) -> torch.Tensor:
    stretch = tokens[step * BATCH * LENGTH :][: BATCH * LENGTH + 1]
    logits = model(stretch[:-1].view(BATCH, LENGTH)).logits
    return functional.cross_entropy(logits.flatten(0, 1), stretch[1:])


def train_reference(model: torch.nn.Module, tokens: torch.Tensor) -> list[float]:
    optimizer = adamw(list(model.parameters()), RATE, WEIGHT_DECAY)
    losses = []
    for step in range(STEPS):
        loss = loss_of(model, tokens, step)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(loss.detach()))
    return losses


def train_shardc(folder: Path, tokens: torch.Tensor, saved: Path, flags: list[object]) -> list[float]:
    data, log = saved.parent / "tokens.npy", saved.parent / "log"
    np.save(data, tokens.numpy())
    command = [SHARDC, "train", folder, "--data", data, "-D", f"seq={LENGTH}", "--batch", BATCH]
    command += ["--steps", STEPS, "--lr", RATE, "--weight-decay", WEIGHT_DECAY, "--clip", CLIP]
    command += [f"-D{place}_dropout=0" for place in ("embedding", "attention", "residual")]
    command += ["--save", saved, "--log", log, "--overwrite"]
    subprocess.run([str(word) for word in (*command, *flags)], check=True)
    return [json.loads(line)["loss"] for line in log.read_text().splitlines()]


def main() -> None:
    parser = gpt2_parser(__doc__)
    parser.add_argument("--tp", type=int, default=2)
    options = parser.parse_args()
    folder = gpt2_folder(options.gpt2)
    text = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    tokens = torch.tensor(AutoTokenizer.from_pretrained(folder)(text, verbose=False)["input_ids"])
    # It is loaded in evaluation mode, so its dropout is off too.
    reference = AutoModelForCausalLM.from_pretrained(folder)
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "saved")
        ours = train_shardc(folder, tokens, saved, ["--tp", options.tp, "--device", options.device])
        theirs = train_reference(reference, tokens)
        loaded, report = AutoModelForCausalLM.from_pretrained(saved, output_loading_info=True)
        AutoTokenizer.from_pretrained(saved)
        if any(report.values()):
            sys.exit(f"error: transformers did not load the saved weights as they are: {report}")
        with torch.inference_mode():
            ours.append(float(loss_of(loaded, tokens, STEPS)))
            theirs.append(float(loss_of(reference, tokens, STEPS)))
    names = [f"step {step + 1}" for step in range(STEPS)] + ["saved weights, in transformers"]
    for name, own, wanted in zip(names, ours, theirs, strict=True):
        print(f"{name:32}shardc {own:.6f}  PyTorch {wanted:.6f}  off by {abs(own - wanted):.1e}")
    if not all(abs(own - wanted) <= TOLERANCE for own, wanted in zip(ours, theirs, strict=True)):
        sys.exit(f"error: past the tolerance of {TOLERANCE}")


if __name__ == "__main__":
    main()
