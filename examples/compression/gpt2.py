"""Quantises and prunes the published GPT-2, and prints its size and its loss on a text before and after.

It needs: pip install huggingface_hub 'tokenizers<1' safetensors numpy
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

HERE = Path(__file__).resolve().parent
LENGTH, WINDOWS = 128, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("text", type=Path, help="its start is held out for the loss, and the rest is trained on")
    parser.add_argument("-o", type=Path, default=Path("gpt2-small"), help="where the pruned and packed model goes")
    parser.add_argument("--steps", type=int, default=60, help="of training, which makes up for the pruning")
    parser.add_argument("--shardc", type=Path, default=HERE.parent.parent / "build/shardc")
    options = parser.parse_args()
    gpt2 = Path(snapshot_download("openai-community/gpt2", allow_patterns=["model.safetensors", "*.json"]))
    text = options.text.read_text(encoding="utf-8-sig")
    ids = np.array(Tokenizer.from_file(str(gpt2 / "tokenizer.json")).encode(text).ids)
    held_out = WINDOWS * LENGTH
    if len(ids) < 2 * held_out:
        sys.exit(f"error: {options.text} has {len(ids)} tokens, and this needs {2 * held_out}")

    def shardc(*words: object) -> None:
        done = subprocess.run([options.shardc, *map(str, words), "--tp", "2"], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        windows = {"input_ids": ids[:held_out], "targets": ids[1 : held_out + 1]}
        save_file({name: run.reshape(WINDOWS, LENGTH) for name, run in windows.items()}, work / "text")
        np.save(work / "tokens.npy", ids[held_out:])

        def report(title: str, model: Path) -> None:
            shardc("run", model, "--inputs", work / "text", "--fetch", "loss", "-o", work / "loss")
            megabytes = (model / "model.safetensors").stat().st_size / 1e6
            print(f"{title:36}{megabytes:6.1f} MB   loss {load_file(work / 'loss')['loss']:.4f}", flush=True)

        report("as published", gpt2)
        shardc("export", gpt2, "--config", HERE / "int8.json", "--packed", "-o", work / "int8")
        report("8 bits", work / "int8")
        pruning = ["--config", HERE / "pruned.json"]
        shardc("export", gpt2, *pruning, "--packed", "-o", work / "pruned")
        report("8 bits, pruned", work / "pruned")
        training = ["--data", work / "tokens.npy", "-D", f"seq={LENGTH}", "--batch", 4, "--lr", 1e-4, "--clip", 1]
        shardc("train", gpt2, *training, "--steps", options.steps, "--save", work / "plain")
        report(f"trained for {options.steps} steps", work / "plain")
        shardc("train", gpt2, *pruning, *training, "--steps", options.steps, "--save", work / "tuned")
        shardc("export", work / "tuned", *pruning, "--packed", "-o", options.o)
        report("8 bits, pruned, trained likewise", options.o)


if __name__ == "__main__":
    main()
