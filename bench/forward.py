"""Times GPT-2's forward pass and loss in shardc and in PyTorch eager, in turn."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BUILD, GPT2, ROOT, gpt2_folder, gpt2_parser, write_batch

# The default allocator returns large blocks to the kernel, which costs PyTorch up to a third.
TUNED_MALLOC = ":".join(
    f"glibc.malloc.{setting}" for setting in ("mmap_max=0", "trim_threshold=17179869184", "hugetlb=1", "arena_max=1")
)
WARM_UP_ROUNDS = 2
# Lets the last worker's threads stop spinning.
PAUSE_SECONDS = 0.25


class Worker:
    def __init__(self, name: str, command: list[object], **environment: str) -> None:
        self.name = name
        self.seconds: list[float] = []
        self.loss = 0.0
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def run(self) -> None:
        assert self.process.stdin and self.process.stdout
        time.sleep(PAUSE_SECONDS)
        print(file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().split()
        if not answer:
            sys.exit(f"error: {self.name} stopped")
        self.seconds.append(float(answer[0]))
        self.loss = float(answer[1])

    def finish(self) -> float:
        """Ends the worker, and gives its peak resident memory in GB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.communicate()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9


def print_table(workers: list[Worker]) -> None:
    own = workers[0].seconds[WARM_UP_ROUNDS:]
    print(f"{'':24}{'median ms':>10}{'least ms':>10}{'peak GB':>9}{'loss':>11}  shardc's speed (range)")
    for worker in workers:
        seconds = worker.seconds[WARM_UP_ROUNDS:]
        ratios = [theirs / ours for theirs, ours in zip(seconds, own, strict=True)]
        print(
            f"{worker.name:24}{statistics.median(seconds) * 1e3:10.1f}{min(seconds) * 1e3:10.1f}"
            f"{worker.finish():9.2f}{worker.loss:11.5f}"
            f"  {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def main() -> None:
    parser = gpt2_parser(__doc__)
    for flag, default in (("batch", 4), ("length", 128), ("tp", 2), ("threads", 2), ("rounds", 20)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()
    weights = gpt2_folder(options.gpt2) / "model.safetensors"
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_batch(Path(folder, "inputs.safetensors"), options.batch, options.length)
        settings = ["tp", options.tp, "threads", options.threads, "device", options.device, "fetch", "loss"]
        workers = [Worker(f"shardc --tp {options.tp}", [BUILD / "bench-worker", GPT2, weights, inputs, *settings])]
        peer = [sys.executable, ROOT / "bench/torch_worker.py", weights, inputs, options.device, options.threads]
        workers.append(Worker("PyTorch eager", [*peer, "default"], GLIBC_TUNABLES=TUNED_MALLOC))
        if options.device == "cpu":
            workers.append(Worker("PyTorch eager, oneDNN", [*peer, "onednn"], GLIBC_TUNABLES=TUNED_MALLOC))
        for _ in range(WARM_UP_ROUNDS + options.rounds):
            for worker in workers:
                worker.run()
        print_table(workers)
    if any(not abs(worker.loss - workers[0].loss) <= 1e-4 * worker.loss for worker in workers):
        sys.exit("error: the losses differ, so the times do not compare")


if __name__ == "__main__":
    main()
