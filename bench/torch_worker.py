"""PyTorch's side of a benchmark: one run for each line on stdin, answered by "SECONDS LOSS".

    torch_worker.py WEIGHTS INPUTS DEVICE THREADS DTYPE default|onednn|compiled
    torch_worker.py WEIGHTS DATA DEVICE THREADS DTYPE default|compiled BATCH RATE WEIGHT_DECAY

GPT-2 is written out here with PyTorch's fused ops, which is faster than transformers' module. A DTYPE of bf16
runs it under autocast.
"""

import sys
import time
from collections.abc import Callable, Iterator

import torch
from safetensors.torch import load_file
from torch.nn import functional

Tensors = dict[str, torch.Tensor]
Linear = Callable[[torch.Tensor], torch.Tensor]
Loss = Callable[[Tensors], torch.Tensor]
HEAD_SIZE = 64
LAYERS = 12


def default_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    return lambda x: functional.linear(x, weight, bias)


def onednn_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> Linear:
    """PyTorch's own oneDNN on weights packed once: its default, MKL, is slow on some CPUs."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 512)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, "none", [], "")


def take_linears(weights: Tensors, make_linear: Callable[..., Linear]) -> dict[str, Linear]:
    """Removes the blocks' matrices from `weights`, so that only packed copies stay."""
    return {"head": make_linear(weights["wte.weight"], None)} | {
        name.removesuffix(".weight"): make_linear(weights.pop(name).T, weights[name.replace("weight", "bias")])
        for name in list(weights)
        if ".c_" in name and name.endswith(".weight")
    }


class Gpt2:
    def __init__(self, weights: Tensors, linears: dict[str, Linear]) -> None:
        self.weights = weights
        self.linears = linears

    def norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def block(self, x: torch.Tensor, name: str) -> torch.Tensor:
        fused = self.linears[f"{name}.attn.c_attn"](self.norm(x, f"{name}.ln_1"))
        q, k, v = (part.unflatten(-1, (-1, HEAD_SIZE)).transpose(1, 2) for part in fused.chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.linears[f"{name}.attn.c_proj"](mixed.transpose(1, 2).flatten(2))
        hidden = self.linears[f"{name}.mlp.c_fc"](self.norm(x, f"{name}.ln_2"))
        return x + self.linears[f"{name}.mlp.c_proj"](functional.gelu(hidden, approximate="tanh"))

    def logits(self, embedded: torch.Tensor) -> torch.Tensor:
        x = embedded + self.weights["wpe.weight"][: embedded.shape[1]]
        for layer in range(LAYERS):
            x = self.block(x, f"h.{layer}")
        return self.linears["head"](self.norm(x, "ln_f").flatten(0, 1))


def whole_loss(weights: Tensors, make_linear: Callable[..., Linear]) -> Loss:
    model = Gpt2(weights, take_linears(weights, make_linear))
    return lambda inputs: functional.cross_entropy(
        model.logits(functional.embedding(inputs["input_ids"], weights["wte.weight"])), inputs["targets"].flatten()
    )


def prepared(loss: Loss, device: str, dtype: str, mode: str) -> Loss:
    def in_dtype(inputs: Tensors) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=dtype == "bf16"):
            return loss(inputs)

    return torch.compile(in_dtype) if mode == "compiled" else in_dtype


def forward_losses(loss_of: Loss, inputs: Tensors) -> Iterator[float]:
    with torch.inference_mode():
        while True:
            yield float(loss_of(inputs))


def training_losses(loss_of: Loss, optimizer: torch.optim.Optimizer, data: Tensors, batch: int) -> Iterator[float]:
    for first in range(0, len(data["input_ids"]), batch):
        inputs = {name: rows[first : first + batch] for name, rows in data.items()}
        loss = loss_of(inputs)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        yield float(loss.detach())


def adamw(parameters: list[torch.Tensor], rate: float, decay: float) -> torch.optim.Optimizer:
    """Decays only matrices, as shardc does. A fused update cannot mix plain tensors with DTensors."""
    sorts: dict[tuple[bool, type], list[torch.Tensor]] = {}
    for weight in parameters:
        sorts.setdefault((weight.dim() >= 2, type(weight)), []).append(weight)
    groups = [{"params": weights, "weight_decay": decay * decays} for (decays, _), weights in sorts.items()]
    return torch.optim.AdamW(groups, lr=rate, fused=True)


def load_weights(path: str, device: str) -> Tensors:
    """Cloned, since the published file leaves its data unaligned. The masks are not parameters."""
    return {
        name: tensor.to(device, copy=True)
        for name, tensor in load_file(path).items()
        if not name.endswith(".attn.bias")
    }


def main() -> None:
    weights_path, inputs_path, device, threads, dtype, mode, *numbers = sys.argv[1:]
    torch.set_num_threads(int(threads))
    weights = load_weights(weights_path, device)
    inputs = load_file(inputs_path, device)
    if numbers:
        optimizer = adamw([weight.requires_grad_() for weight in weights.values()], *map(float, numbers[1:]))
        loss_of = prepared(lambda batch: whole_loss(dict(weights), default_linear)(batch), device, dtype, mode)
        losses = training_losses(loss_of, optimizer, inputs, int(numbers[0]))
    else:
        loss_of = whole_loss(weights, onednn_linear if mode == "onednn" else default_linear)
        losses = forward_losses(prepared(loss_of, device, dtype, mode), inputs)
    for _ in sys.stdin:
        start = time.perf_counter()
        loss = next(losses)
        print(time.perf_counter() - start, loss, flush=True)


if __name__ == "__main__":
    main()
