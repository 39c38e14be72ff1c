"""NumPy arrays in and out."""

import numpy as np
import pytest
import shardc
from models import MLP, TINY_GPT2, assert_near, draw, echo, mlp, mlp_weights

GRID = np.arange(12).reshape(3, 4)


@pytest.fixture(scope="module")
def floats():
    return shardc.compile(echo("f32")).session()


@pytest.fixture(scope="module")
def integers():
    return shardc.compile(echo("i64")).session()


@pytest.mark.parametrize("tp", [1, 4])
def test_a_run_agrees_with_numpy_at_any_batch_size(tp):
    session = shardc.compile(MLP, tp=tp).session(mlp_weights())
    for batch in 3, 1, 5:
        x = draw(batch, 4)
        outputs = session.run({"x": x})
        assert_near(outputs["y"], mlp(x, mlp_weights()))
        assert_near(outputs["loss"], np.mean(mlp(x, mlp_weights()) ** 2))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ">f4", ">i8"])
def test_each_type_gives_its_values(floats, integers, dtype):
    x = (GRID - (0 if "u" in dtype else 5)).astype(dtype)
    for session, result_type in (floats, np.float32), (integers, np.int64):
        result = session.run({"x": x})["x"]
        assert result.dtype == result_type and result.tolist() == x.tolist()


def test_plain_numbers_are_weights_but_codes_are_not():
    model = shardc.compile("param w: f32[2]\ny = w + 1\noutput y")
    assert model.session({"w": [1, 2]}).run({})["y"].tolist() == [2, 3]
    with pytest.raises(shardc.Error, match="'w' in memory holds integers"):
        model.session({"w": np.array([1, 2], np.int8)}).run({})


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.T,
        lambda x: x[::-1, ::2],
        lambda x: np.broadcast_to(x[0], (5, 4)),
        lambda x: x[:0],
        lambda x: np.frombuffer(b" " + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
    ],
    ids=["transposed", "strided", "broadcast", "empty", "unaligned", "list"],
)
def test_each_layout_gives_its_values(floats, arrange):
    x = arrange(GRID.astype(np.float32))
    result = floats.run({"x": x})["x"]
    assert result.shape == np.shape(x) and np.array_equal(result, x)


@pytest.mark.parametrize("scalar", [2.5, np.float16(2.5), np.array(2.5, np.float32)])
def test_a_scalar_keeps_no_axes(scalar):
    result = shardc.compile(echo("f32", "")).session().run({"x": scalar})["x"]
    assert result.shape == () and result == 2.5


def test_integers_are_exact(integers):
    for x in np.array([[2**63 - 1, -(2**63)]]), np.array([[2.0**24 + 1]]), np.array([[2**63 - 1]], np.uint64):
        assert integers.run({"x": x})["x"].tolist() == x.tolist()


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1 + 1e-9]], "not a whole number"),
        (np.array([[2**63]], np.uint64), "too large"),
        ([[2**70]], "type object"),
        ([[1j]], "type complex128"),
        ([["1"]], "type <U1"),
        (None, "type object"),
        (np.ma.masked_equal(GRID, 1), "mask"),
        ([1], r"is \[1\] in memory"),
        (np.zeros([1] * 9), "8 axes"),
    ],
)
def test_a_bad_tensor_is_named_and_the_session_goes_on(integers, x, message):
    with pytest.raises(shardc.Error, match=message) as error:
        integers.run({"x": x})
    assert "x" in str(error.value).replace("'", " ").replace(":", " ").split()
    assert integers.run({"x": [[7]]})["x"] == 7


def test_tensors_need_names(floats):
    with pytest.raises(TypeError, match="mapping"):
        floats.run(GRID)


def test_a_folder_runs_on_a_file_as_transformers_does():
    expected = shardc.compile("input loss: f32[]\noutput loss\n").session().run(TINY_GPT2 / "expected.safetensors")
    outputs = shardc.load(TINY_GPT2 / "model", tp=2, fetch="loss").session().run(TINY_GPT2 / "inputs.safetensors")
    assert_near(outputs["loss"], expected["loss"])
