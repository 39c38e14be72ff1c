import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import shardc
from models import ROOT, TINY_GPT2

PROMPT = [5, 11, 2, 40, 7]
# What transformers gives.
CONTINUATION = json.loads(f"[{(TINY_GPT2 / 'continuation.txt').read_text()}]")


@pytest.fixture(scope="module")
def generator():
    return shardc.load(TINY_GPT2 / "model", tp=2, max_new_tokens=len(CONTINUATION), seed=5).generator()


@pytest.mark.parametrize("form", [list, np.array, bytes, iter])
def test_greedy_ids_are_those_of_transformers(generator, form):
    assert list(generator.generate(form(PROMPT))) == CONTINUATION


def test_a_text_stops_at_the_end_token_unless_told_otherwise(generator):
    assert list(generator.generate(PROMPT, max_new_tokens=9)) == CONTINUATION
    assert len(list(generator.generate(PROMPT, max_new_tokens=9, eos="none"))) == 9


def test_each_id_comes_with_its_logits(generator):
    rows = [generator.logits() for _ in generator.generate(PROMPT)]
    assert [row.argmax() for row in rows] == CONTINUATION and rows[0].shape == (53,)


def test_a_request_keeps_the_options_that_it_does_not_name(generator):
    def sample(**options):
        return list(generator.generate(PROMPT, temperature=2, eos="none", **options))

    assert sample() == sample(seed=5) != sample(seed=0)
    assert len(sample()) == len(CONTINUATION)


def test_a_text_is_continued_from_the_cache(generator):
    history = [*PROMPT, *generator.generate(PROMPT, max_new_tokens=1, no_reuse=True)]
    assert generator.positions() == (0, len(PROMPT), 0)
    assert list(generator.generate(history, max_new_tokens=2)) == CONTINUATION[1:3]
    assert generator.positions() == shardc.Positions(reused=len(PROMPT), computed=2, padding=0)


def test_a_replaced_request_is_an_error_and_not_the_other_text(generator):
    first = generator.generate(PROMPT)
    next(first)
    second = generator.generate_batch([PROMPT] * 3)
    with pytest.raises(shardc.UsageError, match="replaced"):
        next(first)
    assert next(second) == [CONTINUATION[0]] * 3


@pytest.mark.parametrize(
    ("prompt", "options", "kind"),
    [
        ([], {}, shardc.UsageError),
        ([53], {}, shardc.Error),
        ([1], {"max_new_tokens": 17}, shardc.Error),
        ([1], {"tp": 1}, shardc.UsageError),
        ([2**64 + 1], {}, OverflowError),
        ([1.5], {}, TypeError),
        ("text", {}, TypeError),
    ],
)
def test_a_bad_request_fails_at_the_call(generator, prompt, options, kind):
    with pytest.raises(kind):
        generator.generate(prompt, **options)


def test_logits_need_a_prompt_and_an_id(generator):
    text = generator.generate(PROMPT)
    with pytest.raises(shardc.UsageError, match="no id"):
        generator.logits()
    next(text)
    for prompt in -1, 1, 2**32:
        with pytest.raises(shardc.UsageError, match="no id"):
            generator.logits(prompt)


def test_the_example_prints_text_up_to_its_end(tmp_path):
    tokenizers = pytest.importorskip("tokenizers", minversion="1")
    folder = shutil.copytree(TINY_GPT2 / "model", tmp_path / "a model")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"é{i}": i for i in range(53)}, unk_token="é0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(folder / "tokenizer.json")

    def text(ids):
        return " ".join(f"é{i}" for i in ids)

    command = [ROOT / "examples/generate_text.py", text(PROMPT), "--model", folder, "--tp=2", "--max-new-tokens=8"]
    printed = subprocess.check_output([sys.executable, *command], encoding="utf-8")
    assert printed == text(PROMPT + CONTINUATION) + "\n"
