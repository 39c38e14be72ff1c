"""The model families in PyTorch, written out with its fused ops, which is faster than transformers' modules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from job import Job
from peer_weights import BLOCK_LAYERS, Layer, is_product, role, rope_tables, with_padded_rows
from torch.nn import functional

Function = Callable[[torch.Tensor], torch.Tensor]
# Takes Q, K and V, as [batch, heads, positions, head size].
Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
Turn = tuple[torch.Tensor, ...] | None  # rope's factors
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
VOCABULARY_MULTIPLE = 64  # A GPU is slow on rows that are not aligned.


def onednn_product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    if torch.compiler.is_compiling():
        return torch.ops.bench.onednn_product(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


@cache
def show_onednn_to_compiler() -> None:
    """It cannot trace the packing, and takes only constant weights, so training's product is an operator of its own."""
    torch.library.register_fake("mkldnn::_reorder_linear_weight", lambda weight, _: torch.empty_like(weight))
    torch.library.define("bench::onednn_product", "(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
    torch.library.impl("bench::onednn_product", "cpu", onednn_product)
    torch.library.register_fake("bench::onednn_product", lambda x, weight, _: x.new_empty(len(x), len(weight)))


class OneDnnLinear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        saved: torch.autograd.Function, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        saved.save_for_backward(x, weight)
        saved.has_bias = bias is not None
        return onednn_product(x, weight, bias)

    @staticmethod
    def backward(
        saved: torch.autograd.Function, gradient: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        x, weight = saved.saved_tensors
        # oneDNN copies a first operand that is transposed, so that is x wherever the weight's layout allows.
        of_weight = onednn_product(gradient.T, x.T) if weight.is_contiguous() else onednn_product(x.T, gradient.T).T
        return onednn_product(gradient, weight.T), of_weight, gradient.sum(0) if saved.has_bias else None


def followed_by_gelu(layer: Function) -> Function:
    return lambda x: functional.gelu(layer(x), approximate="tanh")


def packed_linear(job: Job, weight: torch.Tensor, bias: torch.Tensor | None, with_gelu: bool) -> Function:
    """oneDNN on a weight that is packed once, with the activation inside."""
    activation: tuple[str, list[float], str] = ("gelu", [], "tanh") if with_gelu else ("none", [], "")
    pack, product = torch.ops.mkldnn._reorder_linear_weight, torch.ops.mkldnn._linear_pointwise
    if job.form == "compiled":  # A packed tensor cannot enter a graph, but freezing folds the packing.
        return lambda x: product(x, pack(weight, job.rows), bias, *activation)
    packed = pack(weight.contiguous(), job.rows)
    return lambda x: product(x, packed, bias, *activation)


def linear(job: Job, weight: torch.Tensor, bias: torch.Tensor | None, with_gelu: bool = False) -> Function:
    if job.library == "onednn" and job.kind != "step":
        return packed_linear(job, weight, bias, with_gelu)
    product = OneDnnLinear.apply if job.library == "onednn" else functional.linear

    def layer(x: torch.Tensor) -> torch.Tensor:
        return product(x, weight, bias)

    return followed_by_gelu(layer) if with_gelu else layer


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
    """One position's queries that share a cache stand as its positions, so that every backend reads it once."""
    if q.shape[2] > 1:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.shape[1] != k.shape[1])
    grouped = q.reshape(*k.shape[:2], -1, q.shape[3])
    return functional.scaled_dot_product_attention(grouped, k, v, mask).reshape(q.shape)


@dataclass
class Transformer:
    """Its layers take [tokens, features]. Tensor parallelism replaces some, and what reads the logits."""

    job: Job
    layers: dict[str, Function] = field(default_factory=dict)
    parameters: list[torch.Tensor] = field(default_factory=list)
    cross_entropy: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = functional.cross_entropy
    choose: Function = lambda logits: logits.argmax(-1)

    def __post_init__(self) -> None:
        # Under autocast the weights stay in f32.
        is_narrow = self.job.generates or (self.job.kind == "forward" and self.job.form == "tuned")
        self.dtype = DTYPES[self.job.dtype] if is_narrow else torch.float32
        if self.job.shape.is_llama:
            self.cos, self.sin = (self.tensor(table) for table in rope_tables(self.job))

    def tensor(self, values: np.ndarray, layout: str = "stored") -> torch.Tensor:
        """A copy, since a published file may leave its data unaligned."""
        tensor = torch.from_numpy(values).to(self.job.device, self.dtype)
        if layout == "in-out":
            return tensor.T.clone(memory_format=torch.contiguous_format).T
        if layout == "out-in":
            return tensor.clone(memory_format=torch.contiguous_format)
        return tensor if self.job.once and self.job.kind != "step" else tensor.clone()

    def parameter(self, values: np.ndarray | None, layout: str = "stored") -> torch.Tensor | None:
        if values is None:
            return None
        parameter = torch.nn.Parameter(self.tensor(values, layout), requires_grad=self.job.kind == "step")
        if parameter.requires_grad:
            self.parameters.append(parameter)
        return parameter

    @property
    def layout(self) -> str:
        return "out-in" if self.job.library == "onednn" else self.job.layout

    def has_gelu(self, name: str) -> bool:
        return role(name) == "up" and self.job.shape.family == "gpt2"

    def add_layer(self, name: str, layer: Layer) -> None:
        if name in ("tokens", "head") and self.job.form == "tuned":
            layer = with_padded_rows(layer, VOCABULARY_MULTIPLE)
        weight = self.parameter(layer.weight, self.layout if is_product(name) else "stored")
        bias = self.parameter(layer.bias)
        size, eps = (self.job.shape.width,), self.job.shape.eps
        if is_product(name):
            self.layers[name] = linear(self.job, weight, bias, self.has_gelu(name))
        elif name in ("tokens", "positions", "types"):
            self.layers[name] = lambda ids: functional.embedding(ids, weight)
        elif self.job.shape.is_llama:
            self.layers[name] = lambda x: functional.rms_norm(x, size, weight, eps)
        else:
            self.layers[name] = lambda x: functional.layer_norm(x, size, weight, bias, eps)
        if name == "tokens" and self.job.shape.is_tied:
            is_shared = self.job.kind == "step" or self.layout != "in-out"
            self.layers["head"] = linear(
                self.job, weight if is_shared else self.parameter(layer.weight, "in-out"), bias
            )

    def add_layers(self, layers: dict[str, Layer]) -> None:
        for name, layer in layers.items():
            self.add_layer(name, layer)

    def heads(self, fused: torch.Tensor, length: int, turn: Turn) -> list[torch.Tensor]:
        """Q, K and V. The heads are counted here, since a rank has only its own."""
        shape = self.job.shape
        group = shape.heads // shape.kv_heads
        kv_heads = fused.shape[-1] // shape.head_size // (group + 2)
        heads = fused.view(-1, length, (group + 2) * kv_heads, shape.head_size)
        if turn is None:
            return [part.transpose(1, 2) for part in heads.chunk(3, 2)]
        qk, v = heads.split([(group + 1) * kv_heads, kv_heads], 2)
        qk = torch.addcmul(qk * turn[0], torch.cat(qk.chunk(2, -1)[::-1], -1), turn[1])
        return [part.transpose(1, 2) for part in (*qk.split([group * kv_heads, kv_heads], 2), v)]

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return attention(q, k, v)

    def attended(
        self, layers: dict[str, Function], x: torch.Tensor, length: int, turn: Turn, mix: Attend | None
    ) -> torch.Tensor:
        mixed = (self.attend if mix is None else mix)(*self.heads(layers["qkv"](x), length, turn))
        return layers["out"](mixed.transpose(1, 2).reshape(len(x), -1))

    def embedded(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        x = self.layers["tokens"](ids)
        return (x if self.job.shape.is_llama else x + self.layers["positions"](positions)).flatten(0, 1)

    def block(
        self, layers: dict[str, Function], x: torch.Tensor, length: int, turn: Turn, mix: Attend | None
    ) -> torch.Tensor:
        x = x + self.attended(layers, layers["norm1"](x), length, turn, mix)
        up = layers["up"](layers["norm2"](x))
        if self.job.shape.is_llama:
            gate, up = up.chunk(2, -1)
            up = functional.silu(gate) * up
        return x + layers["down"](up)

    def hidden(self, ids: torch.Tensor, positions: torch.Tensor, mixes: Sequence[Attend] = ()) -> torch.Tensor:
        x = self.embedded(ids, positions)
        turn = (self.cos[positions], self.sin[positions]) if self.job.shape.is_llama else None
        for block in range(self.job.shape.layers):
            layers = {name: self.layers[f"{block}.{name}"] for name in BLOCK_LAYERS[self.job.shape.family]}
            x = self.block(layers, x, len(positions), turn, mixes[block] if mixes else None)
        return x

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        logits = self.layers["head"](self.layers["norm"](hidden))
        return logits[:, : self.job.shape.vocabulary] if self.job.form == "tuned" else logits

    def loss_of_hidden(self, hidden: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self.cross_entropy(self.logits(hidden), targets.flatten())

    def loss(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.job.device, DTYPES[self.job.dtype], enabled=self.job.dtype != "f32"):
            return self.loss_of_hidden(self.hidden(ids, torch.arange(ids.shape[1], device=ids.device)), targets)

    def token_of_hidden(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.choose(self.logits(hidden))[:, None]

    def next_token(self, ids: torch.Tensor, positions: torch.Tensor, mixes: Sequence[Attend]) -> torch.Tensor:
        return self.token_of_hidden(self.hidden(ids, positions, mixes).view(*ids.shape, -1)[:, -1])


class Bert(Transformer):
    """Every token is of type 0, and none is padding."""

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(q, k, v)

    def embedded(self, ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.layers["first_norm"](super().embedded(ids, positions) + self.layers["types"](positions[:1]))

    def block(
        self, layers: dict[str, Function], x: torch.Tensor, length: int, turn: Turn, mix: Attend | None
    ) -> torch.Tensor:
        x = layers["norm1"](x + self.attended(layers, x, length, turn, mix))
        return layers["norm2"](x + layers["down"](functional.gelu(layers["up"](x))))

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return super().logits(functional.gelu(self.layers["transform"](hidden)))
