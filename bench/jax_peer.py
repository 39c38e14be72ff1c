"""JAX as a peer, on one device or split over several as Megatron does: jax_peer.py JOB."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from job import RATE, WEIGHT_DECAY, Answers, Job, given_job, serve, timed, timed_texts
from peer_weights import (
    COLUMN_LAYERS,
    Layer,
    in_rank_order,
    is_product,
    load_batches,
    load_layers,
    role,
    rope_tables,
    splits_evenly,
)

Weights = dict[str, Layer]  # here a product's matrix is [in, out]
Cache = list[tuple[jax.Array, jax.Array]]  # each block's keys and values, as [batch, KV heads, positions, head size]
AXIS = "tp"
WHOLE = PartitionSpec()
BETAS, EPS = (0.9, 0.999), 1e-8


@dataclass
class Transformer:
    """The functions on arrays are those of one device, and call the collectives themselves."""

    job: Job

    def __post_init__(self) -> None:
        self.mesh = Mesh(np.array(jax.devices("cpu")), (AXIS,))
        self.specs: Weights = {}

    def is_split(self, name: str) -> bool:
        return self.job.ranks > 1 and (name == "tokens" or splits_evenly(self.job.shape, name, self.job.ranks))

    def place(self, values: Any, specs: Any) -> Any:
        return jax.device_put(values, jax.tree.map(lambda spec: NamedSharding(self.mesh, spec), specs))

    def load(self) -> Weights:
        weights = {}
        for name, layer in load_layers(self.job).items():
            spec = Layer(WHOLE, WHOLE)
            if self.is_split(name) and name == "tokens":
                layer = Layer(np.pad(layer.weight, ((0, -len(layer.weight) % self.job.ranks), (0, 0))), None)
                spec = Layer(PartitionSpec(AXIS), None)
            elif self.is_split(name):
                layer = in_rank_order(self.job.shape, name, layer, self.job.ranks)
                by_columns = Layer(PartitionSpec(None, AXIS), PartitionSpec(AXIS))
                spec = by_columns if role(name) in COLUMN_LAYERS else Layer(PartitionSpec(AXIS), WHOLE)
            self.specs[name] = Layer(spec.weight, None if layer.bias is None else spec.bias)
            weights[name] = Layer(layer.weight.T if is_product(name) else layer.weight, layer.bias)
        placed: Weights = self.place(weights, self.specs)
        return placed

    def on_devices(self, function: Callable[..., Any], inputs: tuple[Any, ...], outputs: Any) -> Callable[..., Any]:
        if self.job.ranks == 1:
            return function
        mapped: Callable[..., Any] = jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs)
        return mapped

    def linear(self, weights: Weights, name: str, x: jax.Array) -> jax.Array:
        weight, bias = weights[name]
        y = x @ weight
        if self.is_split(name) and role(name) not in COLUMN_LAYERS:
            y = jax.lax.psum(y, AXIS)
        return y if bias is None else y + bias

    def norm(self, layer: Layer, x: jax.Array) -> jax.Array:
        if not self.job.shape.is_llama:
            x = x - x.mean(-1, keepdims=True)
        y = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.job.shape.eps) * layer.weight
        return y if layer.bias is None else y + layer.bias

    def own_ids(self, weights: Weights) -> jax.Array:
        count = len(weights["tokens"].weight)
        return jnp.arange(count) + count * jax.lax.axis_index(AXIS)

    def embed(self, weights: Weights, ids: jax.Array) -> jax.Array:
        table: jax.Array = weights["tokens"].weight
        if self.job.ranks == 1:
            return table[ids]
        places = ids - self.own_ids(weights)[0]
        return jax.lax.psum(table.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False), AXIS)

    def attend(self, fused: jax.Array, positions: jax.Array, cache: Cache | None, block: int) -> jax.Array:
        shape = self.job.shape
        group = shape.heads // shape.kv_heads
        kv_heads = fused.shape[-1] // shape.head_size // (group + 2)
        heads = fused.reshape(-1, len(positions), (group + 2) * kv_heads, shape.head_size)
        q, k, v = jnp.split(heads, [group * kv_heads, (group + 1) * kv_heads], 2)
        if shape.is_llama:
            cos, sin = (jnp.asarray(table)[positions] for table in rope_tables(self.job))
            q, k = (x * cos + jnp.concatenate(jnp.split(x, 2, -1)[::-1], -1) * sin for x in (q, k))
        q, k, v = (x.swapaxes(1, 2) for x in (q * shape.head_size**-0.5, k, v))
        if cache is not None:
            k, v = cache[block] = (
                jax.lax.dynamic_update_slice_in_dim(cache[block][0], k, positions[0], 2),
                jax.lax.dynamic_update_slice_in_dim(cache[block][1], v, positions[0], 2),
            )
        # The queries that share a KV head are rows of one product.
        scores = q.reshape(len(q), kv_heads, -1, shape.head_size) @ k.swapaxes(2, 3)
        is_seen = jnp.arange(k.shape[2]) <= jnp.tile(positions, group)[:, None]
        mixed = jax.nn.softmax(jnp.where(is_seen, scores, -jnp.inf)) @ v
        return mixed.reshape(q.shape).swapaxes(1, 2).reshape(len(fused), -1)

    def hidden(self, weights: Weights, ids: jax.Array, positions: jax.Array, cache: Cache | None) -> jax.Array:
        """It replaces the cache's entries."""
        shape = self.job.shape
        x = self.embed(weights, ids)
        x = (x if shape.is_llama else x + weights["positions"].weight[positions]).reshape(-1, shape.width)
        for block in range(shape.layers):
            fused = self.linear(weights, f"{block}.qkv", self.norm(weights[f"{block}.norm1"], x))
            x += self.linear(weights, f"{block}.out", self.attend(fused, positions, cache, block))
            up = self.linear(weights, f"{block}.up", self.norm(weights[f"{block}.norm2"], x))
            if shape.is_llama:
                gate, up = jnp.split(up, 2, -1)
                up = jax.nn.silu(gate) * up
            else:
                up = jax.nn.gelu(up, approximate=True)
            x += self.linear(weights, f"{block}.down", up)
        return x

    def logits(self, weights: Weights, hidden: jax.Array) -> jax.Array:
        logits = jnp.einsum("tw,vw->tv", self.norm(weights["norm"], hidden), weights["tokens"].weight)
        if self.job.shape.vocabulary % self.job.ranks == 0:
            return logits
        return jnp.where(self.own_ids(weights) < self.job.shape.vocabulary, logits, -jnp.inf)

    def loss(self, weights: Weights, ids: jax.Array, targets: jax.Array) -> jax.Array:
        logits = self.logits(weights, self.hidden(weights, ids, jnp.arange(ids.shape[1]), None))
        targets = targets.reshape(-1, 1)
        if self.job.ranks == 1:
            return (jax.nn.logsumexp(logits, -1, keepdims=True) - jnp.take_along_axis(logits, targets, -1)).mean()
        shifted = logits - jax.lax.pmax(jax.lax.stop_gradient(logits).max(-1, keepdims=True), AXIS)
        picked = jnp.where(self.own_ids(weights) == targets, shifted, 0).sum(-1)
        total, picked = jax.lax.psum((jnp.exp(shifted).sum(-1), picked), AXIS)
        return (jnp.log(total) - picked).mean()

    def next_token(
        self, weights: Weights, cache: Cache, ids: jax.Array, start: jax.Array
    ) -> tuple[Cache, jax.Array, jax.Array]:
        cache = list(cache)
        logits = self.logits(weights, self.hidden(weights, ids[None], start + jnp.arange(len(ids)), cache)[-1:])
        token = logits.argmax(-1)
        if self.job.ranks > 1:
            is_best = logits.max() == jax.lax.pmax(logits.max(), AXIS)
            token = jax.lax.pmin(jnp.where(is_best, self.own_ids(weights)[token], self.job.shape.vocabulary), AXIS)
        return cache, token, start + len(ids)


def adamw(weights: Weights, moments: Any, gradients: Weights, step: jax.Array) -> tuple[Weights, Any]:
    """Decays only matrices, as shardc does."""
    means = jax.tree.map(lambda m, g: BETAS[0] * m + (1 - BETAS[0]) * g, moments[0], gradients)
    squares = jax.tree.map(lambda v, g: BETAS[1] * v + (1 - BETAS[1]) * g * g, moments[1], gradients)
    rate, correction = RATE / (1 - BETAS[0] ** step), jax.lax.rsqrt(1 - BETAS[1] ** step)

    def updated(weight: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        decayed = weight * (1 - RATE * WEIGHT_DECAY) if weight.ndim >= 2 else weight
        return decayed - rate * mean / (jnp.sqrt(square) * correction + EPS)

    return jax.tree.map(updated, weights, means, squares), (means, squares)


def losses(model: Transformer, weights: Weights) -> Answers:
    batches = [model.place(batch, (WHOLE, WHOLE)) for batch in load_batches(model.job)]
    loss_of = model.on_devices(model.loss, (model.specs, WHOLE, WHOLE), WHOLE)
    if model.job.kind == "forward":
        forward = jax.jit(loss_of)
        return timed(lambda: float(forward(weights, *batches[0])))

    def update(weights: Weights, moments: Any, step: int, batch: tuple[jax.Array, ...]) -> tuple[Any, ...]:
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        return *adamw(weights, moments, gradients, step), loss

    shardings = jax.tree.map(lambda weight: weight.sharding, weights)
    results = (shardings, (shardings, shardings), None)  # as they came, so that the second step compiles nothing
    compiled = jax.jit(update, donate_argnums=(0, 1), out_shardings=results)
    zeros = [jax.tree.map(lambda weight: np.zeros(weight.shape, np.float32), weights) for _ in BETAS]
    moments = model.place(tuple(zeros), (model.specs, model.specs))
    coming = enumerate(itertools.cycle(batches), 1)

    def step() -> float:
        nonlocal weights, moments
        weights, moments, loss = jax.block_until_ready(compiled(weights, moments, *next(coming)))
        return float(loss)

    return timed(step)


def texts(model: Transformer, weights: Weights) -> Answers:
    job, shape = model.job, model.job.shape
    specs = [(PartitionSpec(None, AXIS) if model.is_split("qkv") else WHOLE,) * 2] * shape.layers
    sizes = (1, shape.kv_heads, job.length, shape.head_size)
    cache = model.place(jax.tree.map(lambda _: np.zeros(sizes, np.float32), specs), specs)
    next_token = model.on_devices(model.next_token, (model.specs, specs, WHOLE, WHOLE), (specs, WHOLE, WHOLE))
    compiled = jax.jit(next_token, donate_argnums=1)

    def generate(prompts: list[list[int]]) -> Iterator[int]:
        nonlocal cache
        ids, start = model.place((np.array(prompts[0], np.int32), np.int32(0)), (WHOLE, WHOLE))
        for _ in range(job.new_tokens):
            cache, ids, start = compiled(weights, cache, ids, start)
            yield ids.item()

    return timed_texts(job, generate)


def main() -> None:
    job = given_job()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", job.ranks)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    model = Transformer(job)
    serve((texts if job.generates else losses)(model, model.load()))


if __name__ == "__main__":
    main()
