"""PyTorch's tensor parallelism, between processes that talk through gloo.

Both forms split a model as Megatron does, with a loss on split logits. "styles" is torch.distributed.tensor.parallel.
"by-hand" calls the collectives on plain tensors.
"""

import warnings
from contextlib import ExitStack

import torch
from peer_weights import (
    COLUMN_LAYERS,
    ROW_LAYERS,
    Layer,
    in_rank_order,
    load_layers,
    piece,
    role,
    share,
    splits_evenly,
)
from torch import distributed, nn
from torch_model import Function, Transformer, followed_by_gelu, onednn_product


def summed(partial: torch.Tensor) -> torch.Tensor:
    """In place, and unseen by autograd: the gradient of a sum passes to its terms as it is."""
    distributed.all_reduce(partial.detach())
    return partial


def fanned_out(layer: Function) -> Function:
    def column(x: torch.Tensor) -> torch.Tensor:
        if x.requires_grad:
            x.register_hook(summed)
        return layer(x)

    return column


def summed_up(layer: Function, bias: torch.Tensor | None) -> Function:
    return (lambda x: summed(layer(x))) if bias is None else lambda x: summed(layer(x)) + bias


def own_ids(ids: torch.Tensor, own: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """Places among this rank's ids, and whether each is really there; both with one more axis."""
    shifted = ids.unsqueeze(-1) - own.start
    places = shifted.clamp(0, own.stop - own.start - 1)
    return places, places == shifted


def split_embedding(look_up: Function, own: slice) -> Function:
    def embed(ids: torch.Tensor) -> torch.Tensor:
        places, owned = own_ids(ids, own)
        return summed(look_up(places.squeeze(-1)) * owned)

    return embed


def split_argmax(logits: torch.Tensor, own: slice) -> torch.Tensor:
    largest, place = logits.max(-1)
    offers = torch.zeros(distributed.get_world_size(), 2)
    offers[distributed.get_rank()] = torch.cat([largest, place + own.start])
    return offers[summed(offers)[:, 0].argmax(), 1:].long()


class SplitCrossEntropy(torch.autograd.Function):  # type: ignore[misc]
    """Turns the logits into their gradient, in place."""

    @staticmethod
    def forward(
        saved: torch.autograd.Function, logits: torch.Tensor, targets: torch.Tensor, own: slice
    ) -> torch.Tensor:
        places, owned = own_ids(targets, own)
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
        each = gradient / len(total)
        return exponentials.mul_(each / total).scatter_add_(-1, places, -each * owned), None, None


def split_by_hand(model: Transformer, own: slice) -> None:
    job, layers = model.job, model.layers
    for name, whole in load_layers(job).items():
        layer = piece(job.shape, name, whole, job.rank, job.ranks)
        if role(name) in ROW_LAYERS:
            model.add_layer(name, Layer(layer.weight, None))
            layers[name] = summed_up(layers[name], model.parameter(layer.bias))
            continue
        model.add_layer(name, layer)
        if role(name) in COLUMN_LAYERS:
            layers[name] = fanned_out(layers[name])
    layers["tokens"], layers["head"] = split_embedding(layers["tokens"], own), fanned_out(layers["head"])
    model.cross_entropy = lambda logits, targets: SplitCrossEntropy.apply(logits, targets, own)


def multiply_with_onednn(scopes: ExitStack) -> None:
    """DTensor has rules only for PyTorch's public products, so oneDNN goes behind those."""
    library = torch.library.Library("aten", "IMPL")
    scopes.callback(lambda: library)  # It holds only while it lives.
    with warnings.catch_warnings(action="ignore"):
        library.impl("mm", lambda a, b: onednn_product(a, b.T), "CPU")
        library.impl("addmm", lambda bias, a, b: onednn_product(a, b.T, bias), "CPU")


def linear_module(weight: torch.Tensor, bias: torch.Tensor | None) -> nn.Linear:
    module = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    module.weight = nn.Parameter(weight)
    module.bias = None if bias is None else nn.Parameter(bias)
    return module


def split_by_styles(model: Transformer, scopes: ExitStack) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, loss_parallel, parallelize_module

    job = model.job
    mesh = init_device_mesh("cpu", (job.ranks,))
    if job.library == "onednn":
        multiply_with_onednn(scopes)

    def split(module: nn.Module, style: ColwiseParallel | RowwiseParallel) -> nn.Module:
        return parallelize_module(module, mesh, style, src_data_rank=None)

    layers = load_layers(job)
    table = model.tensor(layers.pop("tokens").weight)
    embed = split(nn.Embedding.from_pretrained(table, freeze=False), RowwiseParallel(input_layouts=Replicate()))
    head_style = ColwiseParallel(output_layouts=Shard(-1), use_local_output=job.generates)
    head = split(linear_module(table, None), head_style)
    head.weight = embed.weight
    model.layers |= {"tokens": embed, "head": head}
    model.parameters.append(head.weight)
    for name, layer in layers.items():
        if not splits_evenly(job.shape, name, job.ranks):
            model.add_layer(name, layer)
            continue
        weight, bias = in_rank_order(job.shape, name, layer, job.ranks)
        module = linear_module(model.tensor(weight, "out-in"), None if bias is None else model.tensor(bias))
        module = split(module, RowwiseParallel() if role(name) in ROW_LAYERS else ColwiseParallel())
        model.parameters += module.parameters()
        model.layers[name] = followed_by_gelu(module) if model.has_gelu(name) else module
    if not job.generates:
        scopes.enter_context(loss_parallel())


def add_split_layers(model: Transformer, scopes: ExitStack) -> None:
    job = model.job
    distributed.init_process_group("gloo", f"file://{job.meeting}", rank=job.rank, world_size=job.ranks)
    own = share(job.shape.vocabulary, job.shape.vocabulary, job.rank, job.ranks)
    model.choose = lambda logits: split_argmax(logits, own)
    if job.form == "styles":
        split_by_styles(model, scopes)
    else:
        split_by_hand(model, own)
