"""A user's program, written for release 0.1. It uses all of that release's Python interface, and is never edited.

It runs in an empty folder.
"""

import json
import logging
import math
from pathlib import Path

import numpy as np
import shardc

RELEASE = Path(__file__).resolve().parent / "0.1"

# With w = [3, 4] and x = [1, 2], y is 11, the loss is 1, and its gradient is [2, 4].
LINE = """const target = 10
dim batch
input x: f32[batch, 2]
layer fc = linear(2, 1, bias = false)
y = fc(x)
loss = mean((y - target) * (y - target))
output y, loss
shard "fc": row
"""
X, W = {"x": np.array([[1, 2]], np.float32)}, {"fc.weight": np.array([[3, 4]], np.float32)}

# The likeliest id after i is i + 1, modulo 4.
COUNTER = """dim batch, seq
input input_ids: i64[batch, seq]
layer table = embedding(4, 4)
logits = table(input_ids)
output logits
"""
NEXT = {"table.weight": np.roll(np.eye(4), 1, axis=1)}


def near(got, wanted):
    return np.shape(got) == np.shape(wanted) and np.allclose(got, wanted, rtol=1e-4, atol=0)


def error_of(call):
    try:
        call()
    except shardc.Error as error:
        return error
    raise AssertionError("there was no error")


def errors():
    assert [int(part) for part in shardc.__version__.split(".")[:2]] >= [0, 1]
    wrong = error_of(lambda: shardc.compile("output y\n", name="bad.sg"))
    assert not isinstance(wrong, shardc.UsageError) and str(wrong).startswith("bad.sg:1:8: ")
    usage = error_of(lambda: shardc.compile(LINE, tp=0))
    assert isinstance(usage, shardc.UsageError) and isinstance(usage, ValueError)
    model = shardc.compile(LINE)
    model.close()
    assert isinstance(error_of(model.ops), shardc.UsageError)


def notices():
    records, handler = [], logging.Handler()
    handler.emit = records.append
    logging.getLogger("shardc").addHandler(handler)
    shardc.compile(LINE, zero=1)
    assert [record.levelno for record in records] == [logging.WARNING] and "zero" in records[0].getMessage()


def inspect():
    model = shardc.compile(LINE, tp=2, fetch=["y"], D={"batch": 1}, machine="a100", for_="run")
    ops = model.ops(stage="shard")
    assert isinstance(model, shardc.Model) and isinstance(ops, shardc.Ops) and isinstance(ops, list)
    assert ops.within(layer="fc").types == ["c_split", "matmul", "c_allreduce_sum"]
    assert ops.collectives[-1] == shardc.Op(type="c_allreduce_sum", layer="fc", mesh_axis="tp")
    assert ops[1] == ("matmul", "fc", None)
    assert len(model.ops("grad")) > len(ops) and "c_allreduce_sum" in model.ops("final").types
    assert model.describe(stage="shard")["params"]["fc.weight"]["shape"] == [1, 1]
    assert "c_allreduce_sum" in model.emit(kind="ir")
    assert "digraph" in model.emit("dot") and "__global__" in shardc.compile(LINE).emit("cuda")
    assert 'shard "fc": row' in model.plan() and "<svg" in model.plan("html")
    assert json.loads(model.plan(format="json"))["layers"] == {"fc": "row"}


def run():
    with shardc.compile(LINE, tp=2, grad="loss", trace="run.json") as model, model.session(weights=W) as session:
        outputs = session.run(inputs=X)
        assert isinstance(session, shardc.Session) and session.save_trace()
    assert isinstance(outputs["y"], np.ndarray) and outputs["y"].dtype == np.float32
    assert near(outputs["y"], [[11]]) and near(outputs["loss"], 1) and near(outputs["grad.fc.weight"], [[2, 4]])
    assert json.loads(Path("run.json").read_text())


def verify():
    verification = shardc.compile(LINE, tp=2).verify(inputs=X, weights=W)
    assert isinstance(verification, shardc.Verification) and verification and all(verification)
    (y,) = (comparison for comparison in verification if comparison.name == "y")
    assert isinstance(y, shardc.Comparison) and y.error == 0 < y.tolerance


def files():
    sizes = shardc.compile(LINE).export(folder="export", weights=W)
    assert isinstance(sizes, shardc.ExportSizes)
    assert (sizes.parameters_before, sizes.parameters_after, sizes.bytes_before, sizes.bytes_after) == (2, 2, 8, 8)
    assert near(shardc.load("export").session().run(X)["y"], [[11]])
    shardc.compile(LINE, D={"target": 8}).save(path=Path("line.shardc"))
    assert near(shardc.load(Path("line.shardc")).session("export/model.safetensors").run(X)["loss"], 9)


def train_from_memory():
    with shardc.compile(LINE, tp=2, batch=1, optimizer="sgd", lr=0.05).trainer(weights=W) as trainer:
        step = trainer.step(batch=X)
        assert isinstance(trainer, shardc.Trainer) and isinstance(step, shardc.Step) and trainer.steps == step.step == 1
        assert near([step.loss, step.grad_norm, step.learning_rate, step.loss_scale], [1, math.sqrt(20), 0.05, 1])
        assert step.seconds > 0 and not (step.skipped or step.evaluation_due or step.save_due)
        assert near(trainer.weights()["fc.weight"], [[2.9, 3.8]])
        assert near(trainer.step(X).loss, 0.25)


def resume_from_files():
    losses = [0.0736945271, 0.0549660288]  # from PyTorch in double precision
    data = {"data": RELEASE / "tokens.npy", "eval_data": RELEASE / "tokens.npy", "eval_batches": 1, "D": {"seq": 4}}
    course = {"resume": RELEASE / "checkpoint", "save": "resumed", "batch": 2, "steps": 22, "lr": 0.02}
    trainer = shardc.load(RELEASE / "model.sg", trace="train.json", **data, **course).trainer()
    assert trainer.steps == 20 and near(trainer.evaluate(), losses[0])
    steps = [trainer.step(), trainer.step()]
    assert near([step.loss for step in steps], losses)
    assert [(step.save_due, step.evaluation_due) for step in steps] == [(False, False), (True, True)]
    trainer.save()
    assert Path("resumed/model.safetensors").exists() and trainer.save_trace()
    trainer.close()


def generate():
    with shardc.compile(COUNTER, max_new_tokens=3, trace="generate.json").generator(weights=NEXT) as generator:
        assert isinstance(generator, shardc.Generator) and list(generator.generate(prompt=[0, 1])) == [2, 3, 0]
        assert generator.logits(prompt=0).tolist() == [1, 0, 0, 0]
        assert list(generator.generate([3], max_new_tokens=2, temperature=0.5, top_k=1, top_p=0.9, seed=1)) == [0, 1]
        assert list(generator.generate_batch(prompts=[[0], [1, 1]], eos=[2])) == [[1, 2], [2, None]]
        assert generator.save_trace()


for part in errors, notices, inspect, run, verify, files, train_from_memory, resume_from_files, generate:
    part()
