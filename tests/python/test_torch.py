"""PyTorch tensors in and out."""

import pytest
import shardc
from models import MLP, echo

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def floats():
    return shardc.compile(echo("f32")).session()


@pytest.fixture
def network():
    torch.manual_seed(0)
    return torch.nn.ModuleDict({"up": torch.nn.Linear(4, 6), "down": torch.nn.Linear(6, 4)})


def loss_of(network, x):
    return network.down(network.up(x).tanh()).square().mean()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "int8", "int64", "bool"])
def test_each_type_and_layout_gives_its_values(floats, dtype):
    grid = (torch.arange(12).reshape(3, 4) * 1.37 - 4).to(getattr(torch, dtype))
    for x in grid, grid.T, grid[1:, ::2], grid[0].expand(5, 4), grid[:0]:
        torch.testing.assert_close(floats.run({"x": x})["x"], x.float(), rtol=0, atol=0)


def test_a_pending_negation_is_applied(floats):
    x = torch.tensor([[1 + 2j]]).conj().imag
    assert x.is_neg() and floats.run({"x": x})["x"].item() == -2


def test_a_scalar_keeps_no_axes():
    x = torch.tensor(2.5, dtype=torch.bfloat16, requires_grad=True)
    torch.testing.assert_close(shardc.compile(echo("f32", "")).session().run({"x": x})["x"], torch.tensor(2.5))


def test_what_has_no_plain_values_is_refused(floats):
    x = torch.ones(2, 2)
    for wrong in x.to_sparse(), x.to("meta"), x.to(torch.float8_e4m3fn), x.to(torch.complex64):
        with pytest.raises(shardc.Error, match="cannot take the tensor x"):
            floats.run({"x": wrong})


def test_gradients_are_those_of_autograd(network):
    x = torch.randn(3, 4, requires_grad=True)
    outputs = shardc.compile(MLP, tp=2, grad="loss").session(dict(network.named_parameters())).run({"x": x})
    loss_of(network, x).backward()
    for name, tensor in [("x", x), *network.named_parameters()]:
        torch.testing.assert_close(outputs[f"grad.{name}"], tensor.grad)


def test_training_follows_adamw_and_gives_a_state_dict(network):
    trainer = shardc.compile(MLP, tp=2, batch=3, lr=0.01, betas=(0.8, 0.9)).trainer(network.state_dict())
    optimizer = torch.optim.AdamW(network.parameters(), 0.01, (0.8, 0.9), weight_decay=0)
    for x in torch.randn(5, 3, 4):
        step = trainer.step({"x": x})
        optimizer.zero_grad()
        (loss := loss_of(network, x)).backward()
        optimizer.step()
        assert step.loss == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(trainer.weights(), dict(network.state_dict()))
