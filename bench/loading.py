"""Measures the peak memory of loading a model and generating a token, against the size of its weights."""

import argparse
import json
import math
import os
import subprocess
import sys

from common import SHARDC, model_folder

LIMIT = 1.2
F32_BYTES = 4


def peak_bytes(command: list[object]) -> int:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {' '.join(map(str, command))} failed")
    return usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name to download")
    parser.add_argument("--tp", type=int, nargs="+", default=[1, 2, 4, 7])
    options = parser.parse_args()
    folder = model_folder(options.model)
    parameters = json.loads(subprocess.check_output([SHARDC, "ops", folder, "--json"]))["params"]
    weights = F32_BYTES * sum(math.prod(parameter["shape"]) for parameter in parameters.values())
    print(f"weights: {weights / 1e6:.0f} MB in f32")
    peaks = []
    for degree in options.tp:
        command = [SHARDC, "generate", folder, "--tokens", "1,2,3", "--max-new-tokens", 2, "--device", "cpu"]
        peaks.append(peak_bytes([*command, "--eos", "none", "--tp", degree]))
        print(f"--tp {degree}: {peaks[-1] / 1e6:.0f} MB over all ranks, {peaks[-1] / weights:.2f}x")
    if max(peaks) >= LIMIT * weights:
        sys.exit(f"error: past {LIMIT}x")


if __name__ == "__main__":
    main()
