"""Batches as tokenizers and collators make them, against what transformers computed in tests/hub/make_padded.py."""

import json
from collections import UserDict

import numpy as np
import pytest
import shardc
from models import ROOT, TINY_GPT2, assert_near


def padded(name):
    stored = (ROOT / f"tests/hub/padded/{name}.safetensors").read_bytes()
    start = 8 + int.from_bytes(stored[:8], "little")
    dtypes = {"BOOL": "?", "I64": "<i8", "F32": "<f4"}
    return {
        key: np.ndarray(entry["shape"], dtypes[entry["dtype"]], stored, start + entry["data_offsets"][0])
        for key, entry in json.loads(stored[8:start]).items()
    }


# A tokenizer returns a UserDict, which holds lists unless it is asked for tensors.
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, lambda array: array.astype(np.int32)])
@pytest.mark.parametrize("case", ["masked", "placed"])
def test_a_run_follows_masks_positions_and_labels(case, convert):
    batch = UserDict({name: convert(array) for name, array in padded(case).items()})
    wanted = padded(f"{case}-gpt2")
    session = shardc.load(TINY_GPT2 / "model", tp=2).session()
    assert_near(session.run(batch)["loss"], wanted["loss"])
    del batch["labels"]
    outputs = session.run(batch)
    assert outputs.keys() == {"logits"}
    assert_near(outputs["logits"], wanted["logits"])


def test_a_step_follows_them_and_a_refused_batch_changes_nothing():
    trainer = shardc.load(ROOT / "tests/hub/folders/qwen2/model", tp=2, dp=2, accumulate=2, batch=5).trainer()
    batch = padded("masked")
    with pytest.raises(shardc.Error, match="name it labels"):
        trainer.step({"input_ids": batch["input_ids"], "targets": batch["labels"]})
    assert_near(trainer.step(UserDict(batch)).loss, padded("masked-qwen2")["loss"])
