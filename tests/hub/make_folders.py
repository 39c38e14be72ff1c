"""Writes the tiny models of tests/hub/folders with transformers, and what transformers computes from them.

It needs torch and transformers. The tests need only what it wrote.
"""

import itertools
import shutil
from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import save_file
from torch.nn import functional

FOLDERS = Path(__file__).parent / "folders"
VOCABULARY = 53
PROMPT = [5, 11, 2, 40, 7]
NEW_TOKENS = 8
SGD_RATE = 0.5
PADDING_ID = 5

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 12,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "max_position_embeddings": 16,
}
DECODER = SIZES | {"hidden_size": 24, "num_attention_heads": 6, "num_key_value_heads": 2}
# Of the four pairs in a head of 8, one is left alone, one is in between, and two are slowed.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 0.5,
    "high_freq_factor": 2.0,
    "original_max_position_embeddings": 14,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 500000.0, "factor": 2.5}
MODELS = {
    "gpt2": (
        hf.GPT2LMHeadModel,
        hf.GPT2Config(
            vocab_size=VOCABULARY, n_positions=16, n_embd=12, n_layer=2, n_head=3, bos_token_id=0, eos_token_id=0
        ),
    ),
    "bert": (hf.BertModel, hf.BertConfig(**SIZES)),
    "bert_masked_lm": (hf.BertForMaskedLM, hf.BertConfig(**SIZES)),
    "llama": (
        hf.LlamaForCausalLM,
        hf.LlamaConfig(**DECODER, head_dim=8, attention_bias=True, mlp_bias=True, rope_parameters=LLAMA3_ROPE),
    ),
    "qwen2": (
        hf.Qwen2ForCausalLM,
        hf.Qwen2Config(**DECODER, tie_word_embeddings=True, pad_token_id=PADDING_ID, rope_parameters=LINEAR_ROPE),
    ),
    "mistral": (hf.MistralForCausalLM, hf.MistralConfig(**DECODER, sliding_window=12)),
}
IN_BF16_SHARDS = {"llama", "qwen2"}


def save(name, folder):
    kind, config = MODELS[name]
    model = kind(config)
    # The usual start is too small, and too even, to show a wrong norm, bias or activation.
    for key, weight in model.named_parameters():
        weight.data = torch.randn_like(weight) * 0.35 + ("norm" in key.lower() or "ln_" in key)
    if name in IN_BF16_SHARDS:
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="16KB")
    else:
        model.save_pretrained(folder)
    return kind.from_pretrained(folder, dtype=torch.float32).eval()


def outputs_of(model, inputs):
    result = model(**{name: tensor for name, tensor in inputs.items() if name != "targets"})
    if "logits" not in result:
        return {"last_hidden_state": result.last_hidden_state}
    return {"logits": result.logits, "loss": functional.cross_entropy(result.logits.mT, inputs["targets"])}


def loss_after_sgd(model, inputs):
    outputs_of(model, inputs)["loss"].backward()
    torch.optim.SGD(model.parameters(), SGD_RATE).step()
    return outputs_of(model, inputs)["loss"]


def continuation_of(model, **settings):
    prompt = torch.tensor([PROMPT])
    text = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, **settings)
    return text[0, len(PROMPT) :]


def write(name):
    folder = FOLDERS / name
    # Random models tend to repeat one id, which would hide a wrong cache.
    for seed in itertools.count():
        torch.manual_seed(seed)
        shutil.rmtree(folder, ignore_errors=True)
        model = save(name, folder / "model")
        if not model.can_generate() or len(continuation_of(model, eos_token_id=None).unique()) >= NEW_TOKENS - 2:
            break
    inputs = {key: torch.randint(VOCABULARY, (2, 11)) for key in ("input_ids", "targets")}
    inputs["input_ids"][:, 1] = PADDING_ID
    if not model.can_generate():
        inputs["attention_mask"] = (torch.arange(11) < torch.tensor([[11], [7]])).long()
        inputs["token_type_ids"] = torch.randint(2, (2, 11))
    save_file(inputs, folder / "inputs.safetensors")
    save_file(outputs_of(model, inputs), folder / "expected.safetensors")
    if model.can_generate():
        (folder / "continuation.txt").write_text(",".join(map(str, continuation_of(model).tolist())) + "\n")
    if model.config.pad_token_id == PADDING_ID:
        save_file({"loss": loss_after_sgd(model, inputs)}, folder / "after_sgd.safetensors")


if __name__ == "__main__":
    for model_name in MODELS:
        write(model_name)
