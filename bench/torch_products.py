"""Prints how PyTorch multiplies fastest on this CPU, for a job's products: torch_products.py JOB.

Its default library, MKL, is slow on some of AMD's CPUs, and MKL's speed depends on how a weight lies in memory.
"""

import json
from collections.abc import Callable
from dataclasses import replace

import torch
from job import Job, given_job, timed
from peer_weights import is_product, load_layers
from torch_model import Transformer

ROUNDS = 7


def products(job: Job) -> Callable[[], float]:
    """One block's; decoding takes every block's, since its weights come from memory and not from a cache."""
    model = Transformer(job)
    layers = {
        name: layer
        for name, layer in load_layers(job).items()
        if is_product(name) and (job.kind == "decode" or name.startswith("0."))
    }
    model.add_layers(layers)
    inputs = {name: torch.randn(job.rows, layer.weight.shape[1]).requires_grad_() for name, layer in layers.items()}

    def run() -> float:
        results = [model.layers[name](x) for name, x in inputs.items()]
        if job.kind == "step":
            torch.autograd.grad(results, [*inputs.values(), *model.parameters], [y.detach() for y in results])
        return 0

    return run


def main() -> None:
    job = given_job()
    torch.set_num_threads(job.threads)
    torch.set_grad_enabled(job.kind == "step")
    ways = {layout: replace(job, layout=layout) for layout in ("in-out", "out-in")}
    ways["onednn"] = replace(job, library="onednn")
    rounds = zip(range(ROUNDS), *(timed(products(way)) for way in ways.values()), strict=False)
    _, *columns = zip(*rounds, strict=True)
    seconds = {name: min(time for time, _ in column) for name, column in zip(ways, columns, strict=True)}
    layout = min(("in-out", "out-in"), key=seconds.__getitem__)
    print(json.dumps({"library": "onednn" if seconds["onednn"] < seconds[layout] else "default", "layout": layout}))


if __name__ == "__main__":
    main()
