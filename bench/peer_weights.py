"""A checkpoint as the peers use it: f32 layers under the same names for all families, and each rank's piece.

The layers are those of OUTER_LAYERS, head if it is not tied and, for block N, N.norm1, N.qkv, N.out, N.norm2, N.up and
N.down. Q, K and V are joined into one product, and so are gate and up.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from job import Job
from shapes import Shape
from tensor_files import Stored, map_tensors

OUTER_LAYERS = {
    "gpt2": {"tokens": "wte", "positions": "wpe", "norm": "ln_f"},
    "llama": {"tokens": "embed_tokens", "norm": "norm"},
    "bert": {
        "tokens": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "types": "embeddings.token_type_embeddings",
        "first_norm": "embeddings.LayerNorm",
        "transform": "cls.predictions.transform.dense",
        "norm": "cls.predictions.transform.LayerNorm",
    },
}
BLOCK_PATHS = {"gpt2": "h", "llama": "layers", "bert": "encoder.layer"}
BLOCK_LAYERS = {
    "gpt2": {
        "norm1": ["ln_1"],
        "qkv": ["attn.c_attn"],
        "out": ["attn.c_proj"],
        "norm2": ["ln_2"],
        "up": ["mlp.c_fc"],
        "down": ["mlp.c_proj"],
    },
    "llama": {
        "norm1": ["input_layernorm"],
        "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "out": ["self_attn.o_proj"],
        "norm2": ["post_attention_layernorm"],
        "up": ["mlp.gate_proj", "mlp.up_proj"],
        "down": ["mlp.down_proj"],
    },
    "bert": {
        "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "out": ["attention.output.dense"],
        "norm1": ["attention.output.LayerNorm"],
        "up": ["intermediate.dense"],
        "down": ["output.dense"],
        "norm2": ["output.LayerNorm"],
    },
}
COLUMN_LAYERS = ("qkv", "up")
ROW_LAYERS = ("out", "down")


class Layer(NamedTuple):
    weight: np.ndarray  # a matrix is [out, in], with any strides
    bias: np.ndarray | None


def role(name: str) -> str:
    return name.rpartition(".")[2]


def is_product(name: str) -> bool:
    return role(name) in (*COLUMN_LAYERS, *ROW_LAYERS, "transform", "head")


def as_array(stored: Stored) -> np.ndarray:
    if stored.dtype == "BF16":
        values = np.left_shift(np.frombuffer(stored.data, np.uint16), 16, dtype=np.uint32).view(np.float32)
    else:
        values = np.frombuffer(stored.data, {"F32": np.float32, "I64": np.int64}[stored.dtype])
    return values.reshape(stored.sizes)


def joined(arrays: list[np.ndarray], axis: int = 0) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis)


def load_layers(job: Job) -> dict[str, Layer]:
    """What needs no conversion stays in the mapped file."""
    stored = {
        name.removeprefix("transformer.").removeprefix("model.").removeprefix("bert."): tensor
        for name, tensor in map_tensors(Path(job.folder, "model.safetensors")).items()
    }
    sources = {name: [source] for name, source in OUTER_LAYERS[job.shape.family].items()}
    if not job.shape.is_tied:
        sources["head"] = ["lm_head"]
    for block in range(job.shape.layers):
        path = f"{BLOCK_PATHS[job.shape.family]}.{block}"
        for name, parts in BLOCK_LAYERS[job.shape.family].items():
            sources[f"{block}.{name}"] = [f"{path}.{part}" for part in parts]
    layers = {}
    for name, parts in sources.items():
        weight = joined([as_array(stored[f"{part}.weight"]) for part in parts])
        biases = [as_array(stored[f"{part}.bias"]) for part in parts if f"{part}.bias" in stored]
        is_transposed = is_product(name) and job.shape.family == "gpt2"
        layers[name] = Layer(weight.T if is_transposed else weight, joined(biases) if biases else None)
    if job.shape.family == "bert":  # The tied head has a bias of its own.
        layers["tokens"] = Layer(layers["tokens"].weight, as_array(stored["cls.predictions.bias"]))
    return layers


def with_padded_rows(layer: Layer, multiple: int) -> Layer:
    more = (0, -len(layer.weight) % multiple)
    return Layer(np.pad(layer.weight, (more, (0, 0))), None if layer.bias is None else np.pad(layer.bias, more))


def load_batches(job: Job) -> list[tuple[np.ndarray, np.ndarray]]:
    data = {name: as_array(stored) for name, stored in map_tensors(Path(job.data)).items()}
    ids, targets = (data[name].reshape(-1, job.batch, job.length) for name in ("input_ids", "targets"))
    return list(zip(ids, targets, strict=True))


def rope_tables(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """[positions, 1, head size]: the factors of a head, and of the head with its halves swapped."""
    half = job.shape.head_size // 2
    angles = np.arange(job.length)[:, None, None] * job.shape.rope_base ** (-np.arange(half) / half)
    cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    return np.concatenate([cos, cos], -1), np.concatenate([-sin, sin], -1)


def share(size: int, units: int, rank: int, ranks: int) -> slice:
    """A rank's whole units, dealt as torch.chunk does."""
    each = -(-units // ranks) * (size // units)
    return slice(min(rank * each, size), min((rank + 1) * each, size))


def split_axis(name: str) -> int | None:
    return 1 if role(name) in ROW_LAYERS else 0 if role(name) in (*COLUMN_LAYERS, "tokens") else None


def split_units(shape: Shape, name: str) -> int:
    return {"qkv": shape.kv_heads, "out": shape.kv_heads, "tokens": shape.vocabulary}.get(role(name), shape.hidden)


def piece(shape: Shape, name: str, layer: Layer, rank: int, ranks: int) -> Layer:
    """As Megatron splits it: each fused part on its own, by whole KV heads with their queries."""
    if split_axis(name) is None:
        return layer
    units = split_units(shape, name)
    if split_axis(name) == 1:
        return Layer(layer.weight[:, share(layer.weight.shape[1], units, rank, ranks)], layer.bias)
    sizes = {"qkv": shape.qkv_parts, "up": shape.up_parts}.get(role(name), [shape.vocabulary])

    def rows(whole: np.ndarray) -> np.ndarray:
        parts = np.split(whole, np.cumsum(sizes)[:-1])
        return joined([part[share(len(part), units, rank, ranks)] for part in parts])

    return Layer(rows(layer.weight), None if layer.bias is None else rows(layer.bias))


def splits_evenly(shape: Shape, name: str, ranks: int) -> bool:
    """A framework's own sharding needs equal pieces of a block's layers, and replicates the others."""
    return is_product(name) and split_units(shape, name) % ranks == 0


def in_rank_order(shape: Shape, name: str, layer: Layer, ranks: int) -> Layer:
    """The whole layer, ordered so that cutting it into equal pieces gives each rank its own."""
    if ranks == 1 or role(name) not in COLUMN_LAYERS:
        return layer
    weights, biases = zip(*(piece(shape, name, layer, rank, ranks) for rank in range(ranks)), strict=True)
    return Layer(np.concatenate(weights), None if layer.bias is None else np.concatenate(biases))
