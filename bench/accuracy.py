"""Compares the published GPT-2's logits in shardc with transformers', at several degrees."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import GPT2, SHARDC, gpt2_folder, gpt2_parser, write_batch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

TOLERANCE = 1e-4


def main() -> None:
    parser = gpt2_parser(__doc__)
    parser.add_argument("--tp", type=int, nargs="+", default=[1, 2, 5])
    options = parser.parse_args()
    folder = gpt2_folder(options.gpt2)
    errors = []
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        inputs, outputs = write_batch(Path(scratch, "in"), 2, 200), Path(scratch, "out")
        wanted = AutoModelForCausalLM.from_pretrained(folder)(load_file(inputs)["input_ids"]).logits
        for degree in options.tp:
            command = [SHARDC, "run", GPT2, "--weights", folder, "--inputs", inputs, "-o", outputs]
            subprocess.run([*map(str, command), "--tp", str(degree), "--device", options.device], check=True)
            errors.append(((load_file(outputs)["logits"] - wanted).abs().max() / wanted.abs().max()).item())
            print(f"--tp {degree}: off by {errors[-1]:.1e} of the largest logit")
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"error: past the tolerance of {TOLERANCE}")


if __name__ == "__main__":
    main()
