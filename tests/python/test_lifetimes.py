"""Closing, dropping, threads and forks."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shardc
from models import MLP, TINY_GPT2, assert_near, draw, mlp, mlp_weights

X = draw(3, 4)


def test_a_session_keeps_its_model_and_weights_until_it_is_closed():
    weights = mlp_weights()
    kept = weakref.ref(weights["up.weight"])
    with shardc.compile(MLP) as model:
        session = model.session(weights)
    weights.clear()
    del model
    gc.collect()
    assert kept() is not None
    y = session.run({"x": X})["y"]
    session.close()
    assert kept() is None
    assert_near(y, mlp(X, mlp_weights()))


def test_a_run_keeps_no_input():
    session, x = shardc.compile(MLP).session(), draw(3, 4)
    kept = weakref.ref(x)
    session.run({"x": x})
    del x
    assert kept() is None


def test_a_cycle_is_collected():
    model, weights = shardc.compile(MLP), mlp_weights()
    kept = weakref.ref(weights["up.weight"])
    model.mine = model.session(weights)
    model.mine.owner = model
    del model, weights
    gc.collect()
    assert kept() is None


def test_each_use_after_close_is_an_error():
    model = shardc.load(TINY_GPT2 / "model", batch=1, max_new_tokens=2)
    session, trainer, generator = model.session(), model.trainer(), model.generator()
    text = generator.generate([1])
    for closable in 2 * [model, session, trainer, generator]:
        closable.close()
    calls = [model.ops, model.describe, model.plan, model.verify, model.session, model.trainer, model.generator]
    calls += [lambda: model.emit("ir"), lambda: model.save("a"), lambda: model.export("a")]
    calls += [session.run, session.save_trace, trainer.step, trainer.evaluate, trainer.save, trainer.weights]
    calls += [lambda: trainer.steps, lambda: generator.generate([1]), generator.logits, lambda: next(text)]
    for call in calls:
        with pytest.raises(shardc.UsageError, match="is closed"):
            call()


def test_closing_gives_up_the_folder_while_an_exception_is_held(tmp_path):
    model = shardc.compile(MLP, batch=3, save=tmp_path)
    with pytest.raises(shardc.Error) as held, model.trainer() as trainer:
        with pytest.raises(shardc.Error, match=tmp_path.name):
            model.trainer()
        trainer.step({"x": X[:2]})
    assert held.traceback and model.trainer().steps == 0


def test_threads_share_a_session_and_run_two_models():
    sessions = [shardc.compile(MLP, tp=tp).session(mlp_weights()) for tp in (1, 2)]
    batches = [draw(1 + seed % 5, 4, seed=seed) for seed in range(100)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: sessions[i % 2].run({"x": batches[i]})["y"], range(100)))
    for x, y in zip(batches, results, strict=True):
        assert_near(y, mlp(x, mlp_weights()))


def test_closing_during_a_call_lets_it_finish():
    session = shardc.compile(MLP).session(mlp_weights())

    class Closing:
        def __array__(self, *_, **__):
            session.close()
            return X

    assert_near(session.run({"x": Closing()})["y"], mlp(X, mlp_weights()))


FORK = """
import os, sys, numpy, shardc
session = shardc.compile(sys.argv[1], tp=2).session()
inputs = {"x": numpy.ones((1, 4))}
before = session.run(inputs)["loss"]
if os.fork() == 0:
    try:
        session.run(inputs)
    except shardc.UsageError:
        session.close()
        sys.exit(shardc.compile(sys.argv[1], tp=2).session().run(inputs)["loss"].item() != before.item())
    sys.exit(1)
assert os.wait()[1] == 0 and session.run(inputs)["loss"] == before
assert "torch" not in sys.modules
"""


def test_a_forked_process_is_refused_and_can_load_its_own():
    subprocess.run([sys.executable, "-c", FORK, MLP], check=True, timeout=300)


def test_dropped_sessions_leave_no_open_files():
    def count():
        shardc.compile(MLP, tp=2).session().run({"x": np.ones((1, 4))})
        return len(os.listdir("/proc/self/fd"))

    gc.collect()
    assert count() == count() == count()
