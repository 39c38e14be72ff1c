from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
TINY_GPT2 = ROOT / "tests/hub/folders/gpt2"

MLP = """const width = 4
dim batch
input x: f32[batch, width]
layer up = linear(width, 6)
layer down = linear(6, width)
y = down(tanh(up(x)))
loss = mean(y * y)
output y, loss
shard "up": column
shard "down": row
"""


def echo(dtype, sizes="rows, columns"):
    return f"{f'dim {sizes}' if sizes else ''}\ninput x: {dtype}[{sizes}]\noutput x\n"


def draw(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def mlp_weights():
    shapes = {"up.weight": (6, 4), "up.bias": (6,), "down.weight": (4, 6), "down.bias": (4,)}
    return {name: draw(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items(), 1)}


def mlp(x, weights):
    return np.tanh(x @ weights["up.weight"].T + weights["up.bias"]) @ weights["down.weight"].T + weights["down.bias"]


def assert_near(got, wanted):
    assert np.shape(got) == np.shape(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)
