"""Prints the best rates that PyTorch reaches on a job's device, of a product and of a copy: torch_peak.py JOB."""

import json
from collections.abc import Callable

import torch
from job import given_job, timed
from torch_model import DTYPES

# The side of a square product, and the bytes of a copy: on a GPU, far more than its cache holds.
SIZES = {"cuda": (8192, 1 << 30), "cpu": (128, 1 << 20)}
TRIALS, CALLS = 5, 10


def least_seconds(call: Callable[[], torch.Tensor]) -> float:
    def trial() -> float:
        for _ in range(CALLS):
            result = call()
        return float(result.view(-1)[0])  # waits for the device

    answers = timed(trial)
    return min(next(answers)[0] for _ in range(TRIALS)) / CALLS


def main() -> None:
    job = given_job()
    side, size = SIZES[job.device]
    a, b, product = torch.randn(3, side, side, device=job.device, dtype=DTYPES[job.dtype])
    source, copy = torch.rand(2, size // 4, device=job.device)
    flops = 2 * side**3 / least_seconds(lambda: torch.mm(a, b.T, out=product))
    print(json.dumps({"flops": flops, "bandwidth": 2 * size / least_seconds(lambda: copy.copy_(source))}))


if __name__ == "__main__":
    main()
