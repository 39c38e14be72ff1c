#!/usr/bin/env python3
"""The meaning of a .sg model: evaluates it unsharded, in float64, on PyTorch.

    oracle.py MODEL.sg --weights W.safetensors --inputs I.safetensors -o OUT.safetensors [--grad OUTPUT]

It assumes a valid program, skips `shard` lines, and treats dropout as the identity.
Needs torch and safetensors.
"""

from __future__ import annotations

import argparse
import functools
import math
import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

Node = tuple
Tensors = dict[str, torch.Tensor]
TOKEN = re.compile(r'#[^\n]*|\n|"[^"\n]*"|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|[A-Za-z_]\w*(?:\.\w+)*|\.\.|\S')


class Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = []
        depth = 0
        for token in TOKEN.findall(text):
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if token[0] != "#" and not (token == "\n" and depth):
                self.tokens.append(token)
        self.tokens += ["\n", "}"]

    def take(self, expected: str | None = None) -> str:
        token = self.tokens.pop(0)
        if expected and token != expected:
            raise SyntaxError(f"expected {expected!r}, found {token!r}")
        return token

    def accept(self, token: str) -> bool:
        return self.tokens[0] == token and bool(self.take())

    def commas(self, item: Callable[[], Any]) -> list:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def until(self, closer: str, item: Callable[[], Any]) -> list:
        items = []
        while not self.accept(closer):
            items.append(item())
            if self.tokens[0] != closer:
                self.take(",")
        return items

    def block(self) -> list[Node]:
        body = []
        while not self.accept("}"):
            if not self.accept("\n"):
                body.append(self.statement())
        return body

    def statement(self) -> Node:
        if self.accept("const"):
            name, _ = self.take(), self.take("=")
            return "const", name, self.sum()
        if self.accept("dim"):
            return "skip", self.commas(self.take)
        if self.accept("shard"):
            return "skip", self.take(), self.take(":"), self.sum()
        if self.tokens[0] in ("input", "param"):
            kind, name, _, _, _ = self.take(), self.take(), self.take(":"), self.take(), self.take("[")
            shape = self.until("]", self.sum)
            if self.accept("=") or self.tokens[0] == "split":
                self.sum()
            return kind, name, shape
        if self.accept("output"):
            return "output", self.commas(self.output)
        if self.accept("layer"):
            name = self.take()
            count = self.until("]", self.sum)[0] if self.accept("[") else None
            self.take("=")
            return "layer", name, count, self.sum()
        if self.accept("module"):
            name, lists = self.take(), [[]]
            while self.accept("("):
                lists.append(self.until(")", self.take))
            self.take("{")
            return "module", name, lists[-2], lists[-1], self.block()
        if self.accept("for"):
            name, _, start, _, stop, _ = (
                self.take(),
                self.take("in"),
                self.sum(),
                self.take(".."),
                self.sum(),
                self.take("{"),
            )
            return "for", name, start, stop, self.block()
        if self.accept("return"):
            return "return", self.commas(self.sum)
        names, _ = self.commas(self.take), self.take("=")
        return "assign", names, self.sum()

    def output(self) -> str:
        name = self.take()
        if self.tokens[0] == "split":
            self.sum()
        return name

    def binary(self, signs: tuple[str, str], operand: Callable[[], Node]) -> Node:
        node = operand()
        while self.tokens[0] in signs:
            node = "binary", self.take(), node, operand()
        return node

    def sum(self) -> Node:
        return self.binary(("+", "-"), lambda: self.binary(("*", "/"), self.unary))

    def unary(self) -> Node:
        if self.accept("-"):
            return "binary", "*", ("value", -1), self.unary()
        node = self.atom()
        while self.tokens[0] in ("(", "["):
            if self.take() == "(":
                node = "call", node, self.until(")", self.argument)
            else:
                node = "index", node, self.until("]", self.sum)[0]
        return node

    def argument(self) -> tuple[str | None, Node]:
        name = None
        if self.tokens[1] == "=":
            name, _ = self.take(), self.take()
        return name, self.sum()

    def atom(self) -> Node:
        token = self.take()
        if token == "(":
            return self.until(")", self.sum)[0]
        if token == "[":
            return "list", self.until("]", self.sum)
        if token[0] == '"':
            return "value", token[1:-1]
        if token[0].isdigit():
            return "value", int(token) if token.isdigit() else float(token)
        return ("value", token == "true") if token in ("true", "false") else ("name", token)


def by_heads(x, heads):
    return x.unflatten(-1, (heads, -1)).transpose(-2, -3)


def rope(x, heads, base=10000):
    a, b = by_heads(x, heads).chunk(2, -1)
    half = a.shape[-1]
    angle = torch.arange(x.shape[-2])[:, None] * base ** (-torch.arange(half, dtype=x.dtype) / half)
    turned = torch.cat([a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()], -1)
    return turned.transpose(-2, -3).flatten(-2)


def attention(q, k, v, heads, kv_heads=None, causal=False, mask=None, dropout=0):
    kv_heads = kv_heads or heads
    q = by_heads(q, heads)
    k, v = (by_heads(t, kv_heads).repeat_interleave(heads // kv_heads, -3) for t in (k, v))
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool)
    seen = seen.tril() if causal else seen
    seen = seen if mask is None else seen & (mask != 0)[:, None, None, :]
    scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(~seen, -1e300)
    return (scores.softmax(-1) * seen @ v).transpose(-2, -3).flatten(-2)


def cross_entropy(logits, targets, reduction="mean", ignore_index=-100, label_smoothing=0.0):
    each = F.cross_entropy(
        logits.reshape(-1, logits.shape[-1]),
        targets.reshape(-1).long(),
        reduction="none",
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
    )
    if reduction == "none":
        return each.reshape(*logits.shape[:-1], 1)
    return each.sum() / ((targets != ignore_index).sum().clamp(min=1) if reduction == "mean" else 1)


def reducer(function):
    return lambda x, axis=None, keepdim=False: function(x, tuple(range(x.ndim)) if axis is None else axis, keepdim)


def elementwise(function):
    return lambda x: function(x) if torch.is_tensor(x) else function(torch.tensor(x, dtype=torch.float64)).item()


def divide(a, b):
    if isinstance(a, int) and isinstance(b, int):
        if a % b:
            raise ValueError(f"{a} / {b} is not exact")
        return a // b
    return a / b


SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": divide}
FUNCTIONS: dict[str, Any] = {
    **{name: elementwise(getattr(torch, name)) for name in ["exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "relu"]},
    "matmul": torch.matmul,
    "transpose": torch.transpose,
    "reshape": torch.reshape,
    "silu": F.silu,
    "gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "softmax": lambda x, axis=-1: x.softmax(axis),
    "log_softmax": lambda x, axis=-1: x.log_softmax(axis),
    "split": lambda x, parts, axis=-1: x.split(
        parts if isinstance(parts, list) else divide(x.shape[axis], parts), axis
    ),
    "concat": lambda tensors, axis=-1: torch.cat(tensors, axis),
    "sum": reducer(torch.sum),
    "mean": reducer(torch.mean),
    "max": reducer(torch.amax),
    "dropout": lambda x, p: x,
    "positions": lambda ids: torch.arange(ids.shape[-1]).expand_as(ids),
    "rope": rope,
    "attention": attention,
    "cross_entropy": cross_entropy,
}


class Model:
    """Call it with the inputs to get the outputs. A weight that is not given is drawn at random."""

    def __init__(self, text: str, weights: Tensors | None = None) -> None:
        self.program = Parser(text).block()
        self.given = weights
        self.params: Tensors = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        self.inputs, self.outputs = inputs, {}
        self.top: dict[str, Any] = {
            name: getattr(self, name) for name in ("linear", "conv1d", "embedding", "layer_norm", "rms_norm")
        }
        self.execute(self.program, {}, "")
        return self.outputs

    def param(self, name: str, shape: list[int], std: float, mean: float = 0.0) -> torch.Tensor:
        if name not in self.params:
            value = torch.randn(shape) * std + mean if self.given is None else self.given[name]
            if list(value.shape) != shape:
                raise ValueError(f"{name} is {list(value.shape)}, not {shape}")
            self.params[name] = value.double().requires_grad_()
        return self.params[name]

    def affine(self, path, weight, bias):
        shift = self.param(path + "bias", [len(weight)], 0.3) if bias else None
        return functools.partial(F.linear, weight=weight, bias=shift)

    def linear(self, path, in_features, out_features, bias=True, tie=None):
        if tie:
            return self.affine(path, tie.keywords["weight"], bias)
        return self.affine(path, self.param(path + "weight", [out_features, in_features], in_features**-0.5), bias)

    def conv1d(self, path, in_features, out_features, bias=True):
        return self.affine(path, self.param(path + "weight", [in_features, out_features], in_features**-0.5).T, bias)

    def embedding(self, path, count, width):
        return functools.partial(F.embedding, weight=self.param(path + "weight", [count, width], 0.5))

    def layer_norm(self, path, width, eps=1e-5, bias=True):
        weight = self.param(path + "weight", [width], 0.2, 1.0)
        shift = self.param(path + "bias", [width], 0.3) if bias else None
        return lambda x: F.layer_norm(x, [width], weight, shift, eps)

    def rms_norm(self, path, width, eps=1e-6):
        weight = self.param(path + "weight", [width], 0.2, 1.0)
        return lambda x: F.rms_norm(x, [width], weight, eps)

    def module(self, settings, inputs, body, path, *values, **named):
        fixed = {**dict(zip(settings, values, strict=False)), **named}
        return lambda *args, **kw: self.execute(body, {**fixed, **dict(zip(inputs, args, strict=False)), **kw}, path)

    def execute(self, body: list[Node], scope: dict[str, Any], path: str) -> Any:
        for statement in body:
            match statement:
                case "const", name, value:
                    (scope if path else self.top)[name] = self.value(value, scope)
                case "input", name, shape:
                    scope[name] = self.inputs[name]
                    for size, actual in zip(shape, scope[name].shape, strict=True):
                        if size[0] == "name":
                            self.top.setdefault(size[1], actual)
                case "param", name, shape:
                    scope[name] = self.param(path + name, self.value(("list", shape), scope), 0.5)
                case "module", name, settings, inputs, inner:
                    self.top[name] = functools.partial(self.module, settings, inputs, inner)
                case "layer", name, None, call:
                    scope[name] = self.call(call, scope, f"{path}{name}.")
                case "layer", name, count, call:
                    scope[name] = [
                        self.call(call, scope, f"{path}{name}.{i}.") for i in range(self.value(count, scope))
                    ]
                case "for", name, start, stop, inner:
                    for index in range(self.value(start, scope), self.value(stop, scope)):
                        scope[name] = index
                        self.execute(inner, scope, path)
                case "assign", names, node:
                    value = self.value(node, scope)
                    scope.update(zip(names, value if len(names) > 1 else [value], strict=True))
                case "output", names:
                    self.outputs.update((name, scope[name]) for name in names)
                case "return", nodes:
                    values = self.value(("list", nodes), scope)
                    return values if len(values) > 1 else values[0]
        return None

    def call(self, node: Node, scope: dict[str, Any], *path: str) -> Any:
        _, function, arguments = node
        values = [self.value(value, scope) for name, value in arguments if not name]
        named = {name: self.value(value, scope) for name, value in arguments if name}
        return self.value(function, scope)(*path, *values, **named)

    def value(self, node: Node, scope: dict[str, Any]) -> Any:
        match node:
            case "value", value:
                return value
            case "name", name:
                return (FUNCTIONS | self.top | scope)[name]
            case "list", items:
                return [self.value(item, scope) for item in items]
            case "index", items, index:
                return self.value(items, scope)[self.value(index, scope)]
            case "binary", sign, left, right:
                return SIGNS[sign](self.value(left, scope), self.value(right, scope))
        return self.call(node, scope)


def evaluate(model: Model, inputs: Tensors, grad: str | None = None) -> Tensors:
    """What `shardc run` must write."""
    floats = {name: x.double().requires_grad_() for name, x in inputs.items() if x.is_floating_point()}
    results = dict(model(inputs | floats))
    if grad:
        leaves = model.params | floats
        grads = torch.autograd.grad(results[grad].sum(), list(leaves.values()), materialize_grads=True)
        results.update((f"grad.{name}", value) for name, value in zip(leaves, grads, strict=True))
    return {name: (x.float() if x.is_floating_point() else x).detach().contiguous() for name, x in results.items()}


if __name__ == "__main__":
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    flags.add_argument("model", type=Path)
    flags.add_argument("--weights")
    flags.add_argument("--inputs", required=True)
    flags.add_argument("--grad")
    flags.add_argument("-o", required=True)
    options = flags.parse_args()
    loaded = Model(options.model.read_text(), load_file(options.weights) if options.weights else {})
    save_file(evaluate(loaded, load_file(options.inputs), options.grad), options.o)
