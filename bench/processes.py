"""Times GPT-2's training step on the processes of mpirun: shardc, and PyTorch's tensor parallelism, in turn."""

import sys
import tempfile
from pathlib import Path

from common import BUILD, GPT2, ROOT, gpt2_folder, timing_parser, write_batch
from step import RATE, WEIGHT_DECAY
from turns import TUNED_MALLOC, WARM_UP_ROUNDS, LaunchedWorker, Worker, compete


def main() -> None:
    parser = timing_parser(__doc__)
    parser.add_argument("--products", choices=("mkl", "onednn"), nargs="+", default=["mkl", "onednn"])
    options = parser.parse_args()
    if options.device != "cpu" or options.threads != options.tp:
        parser.error("each process takes one core of the CPU, so --threads must equal --tp")
    weights = gpt2_folder(options.gpt2) / "model.safetensors"
    steps = WARM_UP_ROUNDS + options.rounds
    with tempfile.TemporaryDirectory() as folder:
        data = write_batch(Path(folder, "data.safetensors"), options.batch * steps, options.length)
        own = [BUILD / "bench-worker", GPT2, weights, "train", "tp", options.tp, "threads", options.threads]
        own += ["device", "cpu", "data", data, "batch", options.batch, "steps", steps]
        own += ["lr", RATE, "weight-decay", WEIGHT_DECAY]
        workers: list[Worker] = [LaunchedWorker(f"shardc, {options.tp} processes", options.tp, own)]
        workers.append(Worker(f"shardc, {options.tp} threads", own))
        for way in ("styles", "by-hand"):
            for products in options.products:
                peer = [sys.executable, ROOT / "bench/torch_parallel_worker.py", weights, data]
                peer += [Path(folder, f"{way}-{products}"), way, products, options.batch, RATE, WEIGHT_DECAY]
                name = f"PyTorch {way}, {products}"
                workers.append(LaunchedWorker(name, options.tp, peer, GLIBC_TUNABLES=TUNED_MALLOC))
        compete(workers, options.rounds, 1e-3)


if __name__ == "__main__":
    main()
