"""Times GPT-2's training step on the processes of mpirun, beside threads and PyTorch's tensor parallelism."""

import tempfile
from dataclasses import replace
from pathlib import Path

from common import gpt2_folder, timing_parser
from contenders import PEERS, make_job, shardc_command, with_fastest_products
from contest import compete, tolerances
from results import Result
from shapes import GPT2_124M
from turns import LaunchedWorker, Worker


def main() -> None:
    parser = timing_parser(__doc__)
    options = parser.parse_args()
    if options.device != "cpu" or options.threads != options.tp:
        parser.error("each process takes one core of the CPU, so --threads must equal --tp")
    weights = gpt2_folder(options.gpt2) / "model.safetensors"
    with tempfile.TemporaryDirectory() as scratch:
        job = make_job("step", GPT2_124M, options.batch, options.length, Path(scratch), weights)
        job = with_fastest_products(replace(job, threads=options.threads))
        own = shardc_command(job, {"tp": options.tp})
        workers = [
            LaunchedWorker(f"shardc, {options.tp} processes", options.tp, own),
            Worker(f"shardc, {options.tp} threads", own),
            *(PEERS[peer].start(job) for peer in ("parallel", "by-hand")),
        ]
        rows = compete(workers, options.rounds, tolerances(job))
        Result("processes", f"AdamW step; PyTorch's faster library here is {job.library}", rows).print()


if __name__ == "__main__":
    main()
