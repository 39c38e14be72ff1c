"""Nothing is replaced or lost, and a pretrained model runs on its own weights."""

import numpy as np
import pytest
import shardc
from models import MLP, TINY_GPT2

MODEL = TINY_GPT2 / "model"


def test_a_bad_id_in_the_second_file_keeps_the_steps_and_a_rerun_keeps_the_checkpoint(tmp_path):
    files = [tmp_path / "a, with a comma.npy", tmp_path / "b.npy"]
    np.save(files[0], np.arange(9))
    np.save(files[1], [1, 2, 3, 4, 5, 6, 9999, 8, 9])
    options = {"data": files, "D": {"seq": 4}, "batch": 1, "steps": 4, "save": tmp_path / "out"}
    with shardc.load(MODEL, lr=0.25e-3, **options).trainer() as trainer:
        for _ in range(3):
            trainer.step()
        with pytest.raises(shardc.Error, match="(?s)b.npy.*step 3 is saved in"):
            trainer.step()
    with pytest.raises(shardc.UsageError, match="--overwrite"):
        shardc.load(MODEL, **options).trainer()
    np.save(files[1], np.arange(9))
    with shardc.load(MODEL, auto_resume=True, **options).trainer() as trainer:
        step = trainer.step()
    assert (step.step, step.learning_rate) == (4, 0.25e-3)
    with shardc.load(MODEL, overwrite=True, **options).trainer() as trainer:
        assert trainer.steps == 0


def test_a_save_and_an_export_spare_a_source(tmp_path):
    source = tmp_path / "model.sg"
    source.write_text(MLP)
    for write in lambda model: model.save(source), lambda model: model.export(tmp_path):
        with pytest.raises(shardc.UsageError, match="--overwrite"):
            write(shardc.load(MODEL))
    assert source.read_text() == MLP
    shardc.load(MODEL, overwrite=True).export(tmp_path)
    assert "pretrained" in source.read_text()


def test_an_imported_text_needs_its_weights():
    text, inputs = shardc.load(MODEL).emit("source"), {"input_ids": [[1, 2, 3]]}
    with pytest.raises(shardc.UsageError, match="--weights"):
        shardc.compile(text).session()
    logits = shardc.compile(text).session(MODEL).run(inputs)["logits"]
    assert np.array_equal(logits, shardc.load(MODEL).session().run(inputs)["logits"])
    assert not np.allclose(logits, shardc.compile(text, random_weights=True).session().run(inputs)["logits"])
