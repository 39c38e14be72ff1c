"""Times the compiler: the op list of a deep model, and GPT-2 from process start to its first result."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from common import GPT2, SHARDC, gpt2_folder, gpt2_parser, write_batch

ROUNDS = 5


def shardc(*words: object, cache: Path) -> tuple[float, str]:
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    start = time.perf_counter()
    done = subprocess.run([SHARDC, *map(str, words)], check=True, capture_output=True, text=True, env=environment)
    return time.perf_counter() - start, done.stdout


def main() -> None:
    options = gpt2_parser(__doc__).parse_args()
    weights = gpt2_folder(options.gpt2)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        listing = ["ops", GPT2, "--tp", 8, "--device", options.device]
        seconds = [shardc(*listing, "-D", "layers=96", cache=scratch)[0] for _ in range(ROUNDS)]
        print(f"ops, 96 layers, --tp 8: {statistics.median(seconds):.3f} s")
        for layers in (2, 96):
            steps = shardc(*listing, "-D", f"layers={layers}", "--stage", "final", cache=scratch)[1].split()
            print(f"{layers} layers: {len(steps)} steps, {len({s for s in steps if s[-1].isdigit()})} kernels")

        inputs = write_batch(scratch / "in", 4, 128)
        run = ["run", GPT2, "--tp", 2, "--device", options.device, "--weights", weights, "--inputs", inputs]
        for output in ("loss", "logits,loss"):
            for state in ("cold", "warm"):
                caches = [scratch / f"{output}{i}" for i in range(ROUNDS)]
                seconds = [shardc(*run, "--fetch", output, "-o", scratch / "out", cache=cache)[0] for cache in caches]
                print(f"first result ({output}), {state} kernel cache: {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main()
