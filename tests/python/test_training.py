import numpy as np
import pytest
import shardc
from models import MLP, assert_near, draw, mlp, mlp_weights

BATCHES = [{"x": draw(4, 4, seed=seed)} for seed in range(4)]


def test_weights_are_a_copy_of_those_that_the_next_step_uses():
    given = mlp_weights()
    trainer = shardc.compile(MLP, tp=2, dp=2, zero=3, batch=4, lr=0.1).trainer(given)
    trainer.step(BATCHES[0])
    weights = trainer.weights()
    assert_near(trainer.step(BATCHES[1]).loss, np.mean(mlp(BATCHES[1]["x"], weights) ** 2))
    for name, first in mlp_weights().items():
        assert np.array_equal(given[name], first)
        assert_near(abs(weights[name] - first), np.full(first.shape, 0.1))  # Adam's first step


def test_a_resume_repeats_an_unbroken_run_after_a_bad_batch(tmp_path):
    model = shardc.compile(MLP, batch=4, save=tmp_path, auto_resume=True)
    with model.trainer(mlp_weights()) as trainer:
        trainer.step(BATCHES[0])
        trainer.save()
        unbroken = [trainer.step(batch).loss for batch in BATCHES[1:]]
    with model.trainer() as trainer:
        for bad in {"x": np.full((4, 4), np.nan)}, {"x": draw(3, 4)}, {}, None:
            with pytest.raises(shardc.Error):
                trainer.step(bad)
        assert trainer.steps == 1
        assert [trainer.step(batch).loss for batch in BATCHES[1:]] == unbroken


def test_a_step_gives_its_speed_and_memory():
    step = shardc.compile(MLP, batch=4).trainer().step(BATCHES[0])
    # Five products of 4 x 4 x 6, since the input needs no gradient.
    assert_near(step.flops_per_second * step.seconds, 5 * 2 * 4 * 4 * 6)
    assert np.isnan(step.tokens_per_second)
    assert step.memory_bytes > 0
