"""PyTorch's tensor parallelism as a worker: one of the processes of mpirun, which talk through gloo.

    torch_parallel_worker.py WEIGHTS DATA MEETING_FILE styles|by-hand mkl|onednn BATCH RATE WEIGHT_DECAY

Both ways split GPT-2 as examples/gpt2.sg does, with one product for Q, K and V and a loss on split logits. "styles"
is torch.distributed.tensor.parallel. "by-hand" calls the collectives on plain tensors, as Megatron does.
"""

import os
import sys
import time
import warnings
from contextlib import nullcontext

import torch
from safetensors.torch import load_file
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, loss_parallel, parallelize_module
from torch.nn import functional
from torch_worker import Gpt2, Linear, Loss, Tensors, adamw, load_weights, training_losses

Split = tuple[Loss, list[torch.Tensor]]  # and the parameters


def multiply_with_onednn(library: torch.library.Library) -> None:
    """Puts PyTorch's own oneDNN behind its products: its default, MKL, is slow on some CPUs."""

    def product(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], "")

    with warnings.catch_warnings(action="ignore"):
        library.impl("mm", product, "CPU")
        library.impl("addmm", lambda bias, a, b: product(a, b, bias), "CPU")


def take_matrices(weights: Tensors) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
    """Each layer's weight, as [out, in], and bias. Q, K and V are reordered so that a rank's heads lie together."""
    layers = {}
    for name in [name.removesuffix(".weight") for name in weights if ".c_" in name and name.endswith(".weight")]:
        pair = [weights.pop(f"{name}.weight").T, weights.pop(f"{name}.bias")]
        if name.endswith("c_attn"):
            pair = [x.unflatten(0, (3, distributed.get_world_size(), -1)).transpose(0, 1).flatten(0, 2) for x in pair]
        layers[name] = (pair[0].contiguous(), pair[1].contiguous())
    return layers


def linear_module(weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Linear:
    module = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    module.weight = nn.Parameter(weight)
    module.bias = None if bias is None else nn.Parameter(bias)
    return module


def split_by_styles(weights: Tensors) -> Split:
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    layers = {
        name: parallelize_module(
            linear_module(*pair), mesh, RowwiseParallel() if name.endswith("c_proj") else ColwiseParallel()
        )
        for name, pair in take_matrices(weights).items()
    }
    table = weights.pop("wte.weight")
    embed = nn.Embedding.from_pretrained(table, freeze=False)
    parallelize_module(embed, mesh, RowwiseParallel(input_layouts=Replicate()))
    head = linear_module(table, None)
    parallelize_module(head, mesh, ColwiseParallel(output_layouts=Shard(-1), use_local_output=False))
    head.weight = embed.weight
    model = Gpt2(weights, layers | {"head": head})
    parameters = [head.weight, *(weight for layer in layers.values() for weight in layer.parameters())]

    def loss(inputs: Tensors) -> torch.Tensor:
        return functional.cross_entropy(model.logits(embed(inputs["input_ids"])), inputs["targets"].flatten())

    return loss, parameters


def summed(partial: torch.Tensor) -> torch.Tensor:
    """In place, and unseen by autograd: the gradient of a sum passes to its terms as it is."""
    distributed.all_reduce(partial.detach())
    return partial


def fanned_out(x: torch.Tensor) -> torch.Tensor:
    x.register_hook(summed)
    return x


def split_linear(name: str, weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    if name.endswith("c_proj"):
        return lambda x: summed(functional.linear(x, weight)) + bias
    return lambda x: functional.linear(fanned_out(x), weight, bias)


def own_ids(ids: torch.Tensor, first: int, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Places among this rank's `count` ids, and whether each is really there; both with one more axis."""
    shifted = ids.unsqueeze(-1) - first
    places = shifted.clamp(0, count - 1)
    return places, places == shifted


def split_embedding(ids: torch.Tensor, table: torch.Tensor, first: int) -> torch.Tensor:
    places, owned = own_ids(ids, first, len(table))
    return summed(functional.embedding(places.squeeze(-1), table) * owned)


class SplitCrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    """Turns the logits into their gradient, in place."""

    @staticmethod
    def forward(
        saved: torch.autograd.Function, logits: torch.Tensor, targets: torch.Tensor, first: int
    ) -> torch.Tensor:
        places, owned = own_ids(targets, first, logits.shape[-1])
        largest = logits.amax(-1, keepdim=True)
        distributed.all_reduce(largest, distributed.ReduceOp.MAX)
        picked = logits.sub_(largest).gather(-1, places) * owned
        picked, total = summed(torch.stack([picked, logits.exp_().sum(-1, keepdim=True)]))
        saved.pieces = logits.detach(), total, places, owned
        return (total.log() - picked).mean()

    @staticmethod
    def backward(saved: torch.autograd.Function, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        exponentials, total, places, owned = saved.pieces
        del saved.pieces
        share = gradient / len(total)
        return exponentials.mul_(share / total).scatter_add_(-1, places, -share * owned), None, None


def split_by_hand(weights: Tensors) -> Split:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()

    def piece(whole: torch.Tensor, axis: int) -> torch.Tensor:
        return whole.chunk(ranks, axis)[rank].clone(memory_format=torch.contiguous_format).requires_grad_()

    first = rank * len(weights["wte.weight"].chunk(ranks)[0])
    table = piece(weights.pop("wte.weight"), 0)
    layers = {
        name: (piece(weight, 1), bias.requires_grad_())
        if name.endswith("c_proj")
        else (piece(weight, 0), piece(bias, 0))
        for name, (weight, bias) in take_matrices(weights).items()
    }
    model = Gpt2(
        weights, {name: split_linear(name, *pair) for name, pair in (layers | {"head": (table, None)}).items()}
    )

    def loss(inputs: Tensors) -> torch.Tensor:
        logits = model.logits(split_embedding(inputs["input_ids"], table, first))
        return SplitCrossEntropy.apply(logits, inputs["targets"].flatten(), first)

    return loss, [table, *(weight for pair in layers.values() for weight in pair)]


def is_asked() -> bool:
    """Only rank 0 has stdin. As an all-reduce, this also makes the ranks start together."""
    asked = torch.tensor(int(distributed.get_rank() == 0 and bool(sys.stdin.readline())))
    return bool(summed(asked))


def main() -> None:
    weights_path, data_path, meeting, way, products, batch, rate, decay = sys.argv[1:]
    torch.set_num_threads(1)
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    library = torch.library.Library("aten", "IMPL")
    if products == "onednn":
        multiply_with_onednn(library)
    weights = load_weights(weights_path, "cpu")
    loss_of, parameters = (split_by_styles if way == "styles" else split_by_hand)(weights)
    parameters += [weight.requires_grad_() for weight in weights.values()]
    optimizer = adamw(parameters, float(rate), float(decay))
    losses = training_losses(loss_of, optimizer, load_file(data_path), int(batch))
    with loss_parallel() if way == "styles" else nullcontext():
        while is_asked():
            start = time.perf_counter()
            loss = next(losses)
            distributed.barrier()
            if rank == 0:
                print(time.perf_counter() - start, loss, flush=True)
    distributed.destroy_process_group()
    os._exit(0)  # A thread of gloo that still holds a tensor can abort the interpreter's shutdown.


if __name__ == "__main__":
    main()
