"""Measures the peak memory of loading a model and generating a token, and the time to load or draw its weights."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SHARDC, model_folder, shardc
from shapes import LLAMA_1B
from tensor_files import write_bf16_weights

LIMIT = 1.2
F32_BYTES = 4


def peak_bytes(command: list[object]) -> int:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {' '.join(map(str, command))} failed")
    return usage.ru_maxrss * 1024


def parameter_shapes(folder: Path) -> dict[str, list[int]]:
    parameters = json.loads(shardc("ops", folder, "--random-weights", "--json"))["params"]
    return {name: parameter["shape"] for name, parameter in parameters.items()}


def generation(folder: Path) -> list[object]:
    return ["generate", folder, "--tokens", "1,2,3", "--max-new-tokens", 2, "--device", "cpu", "--eos", "none"]


def seconds(*words: object) -> float:
    start = time.perf_counter()
    shardc(*words)
    return time.perf_counter() - start


def print_times(folder: Path) -> None:
    """Of the whole command. A first run fills the kernel cache and the page cache."""
    for title, flags in (("loading", []), ("drawing", ["--random-weights"])):
        shardc(*generation(folder), *flags)
        parallel = seconds(*generation(folder), *flags)
        plain = seconds(*generation(folder), *flags, "--no-tuning", "parallel-load")
        print(f"{title}: {parallel:.2f} s, and {plain:.2f} s with --no-tuning parallel-load")


def measure(folder: Path, degrees: list[int]) -> None:
    weights = F32_BYTES * sum(map(math.prod, parameter_shapes(folder).values()))
    print(f"weights: {weights / 1e6:.0f} MB in f32")
    print_times(folder)
    peaks = []
    for degree in degrees:
        peaks.append(peak_bytes([SHARDC, *generation(folder), "--tp", degree]))
        print(f"--tp {degree}: {peaks[-1] / 1e6:.0f} MB over all ranks, {peaks[-1] / weights:.2f}x")
    if max(peaks) >= LIMIT * weights:
        sys.exit(f"error: past {LIMIT}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name to download")
    parser.add_argument("--llama-1b", action="store_true", help="instead, that shape with random weights in bf16")
    parser.add_argument("--tp", type=int, nargs="+", default=[1, 2, 4, 7])
    options = parser.parse_args()
    if not options.llama_1b:
        measure(model_folder(options.model), options.tp)
        return
    with tempfile.TemporaryDirectory() as name:
        LLAMA_1B.write_config(Path(name))
        write_bf16_weights(Path(name, "model.safetensors"), parameter_shapes(Path(name)))
        measure(Path(name), options.tp)


if __name__ == "__main__":
    main()
