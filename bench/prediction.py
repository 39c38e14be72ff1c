"""Prints the training step's time on this CPU as `shardc plan` predicts it, beside the measured one."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import GPT2, ROOT, SHARDC, shardc
from shapes import GPT2_124M
from tensor_files import write_batch
from turns import WARM_UP_ROUNDS

TOLERANCE = 0.25
MESHES = ("--threads 1", "--tp 1", "--tp 2", "--dp 2", "--dp 2 --zero 3", "--tp 2 --dp 2 --accumulate 2")


@dataclass(frozen=True)
class Shape:
    source: Path
    consts: str
    vocabulary: int
    batch: int
    length: int
    steps: int


SHAPES = {
    "gpt2": Shape(GPT2, "", GPT2_124M.vocabulary, 4, 128, 3),
    "small": Shape(GPT2, "width=128 heads=4 layers=4", 256, 8, 64, 300),
    "long": Shape(GPT2, "width=256 heads=4 layers=2 drop=0.1", 2048, 4, 1024, 4),
    "llama": Shape(ROOT / "examples/llama.sg", "width=512 hidden=1408 heads=8 kv_heads=2 layers=4", 8192, 4, 256, 4),
}


def others_seconds() -> float:
    """The processor time so far of all programs but this one and its children."""
    user, nice, system, _idle, _wait, *interrupts_and_stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + sum(interrupts_and_stolen)) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def predict_and_measure(shape: Shape, mesh: str, folder: Path) -> tuple[float, float]:
    defines = [f"-D{define}" for define in (*shape.consts.split(), f"vocab={shape.vocabulary}", f"seq={shape.length}")]
    model = [shape.source, *defines, *mesh.split(), "--batch", shape.batch, "--device", "cpu"]
    predicted = json.loads(shardc("plan", *model, "--json"))["predicted_seconds"]
    steps, log = WARM_UP_ROUNDS + shape.steps, folder / "log"
    data = write_batch(folder / "data.safetensors", shape.batch * steps, shape.length, shape.vocabulary)
    shardc("train", *model, "--data", data, "--steps", steps, "--lr", 1e-4, "--log", log, "--overwrite")
    times = [json.loads(line)["ms"] for line in log.read_text().splitlines()]
    return predicted * 1e3, statistics.median(times[WARM_UP_ROUNDS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", action="append", choices=SHAPES, help="may be repeated (default: all)")
    parser.add_argument("--mesh", action="append", help="as in --mesh='--tp 2'; may be repeated")
    options = parser.parse_args()
    subprocess.run([SHARDC, "measure"], stdout=subprocess.DEVNULL, check=True)
    print(f"{'':38}{'predicted ms':>13}{'measured ms':>13}{'error':>7}  cores that others used")
    worst = 0.0
    for name in options.model or SHAPES:
        for mesh in options.mesh or MESHES:
            start, others = time.monotonic(), others_seconds()
            with tempfile.TemporaryDirectory() as folder:
                predicted, measured = predict_and_measure(SHAPES[name], mesh, Path(folder))
            load = max(others_seconds() - others, 0) / (time.monotonic() - start)
            error = predicted / measured - 1
            worst = max(worst, abs(error))
            print(f"{name:7}{mesh:31}{predicted:13.1f}{measured:13.1f}{error:+7.0%}{load:6.2f}", flush=True)
    if worst > TOLERANCE:
        sys.exit(f"error: a prediction is off by {worst:.0%}, which is more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
