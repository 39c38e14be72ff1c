"""Compares published models, as they are downloaded, with transformers: their logits, and 32 greedy tokens."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from common import model_folder, shardc
from safetensors.torch import load_file, save_file

TOLERANCE = 1e-4
NEW_TOKENS = 32
MODELS = [
    "openai-community/gpt2",
    "distilbert/distilgpt2",
    "google-bert/bert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
PROMPTS = ["A compiler that splits a model over many devices has to", "In 1815,"]
LENGTH = 200

Tensors = dict[str, torch.Tensor]


def make_inputs(config: transformers.PreTrainedConfig, prompt: list[int]) -> Tensors:
    """A row of text and a row of random ids. For BERT, the second is partly hidden."""
    length = min(LENGTH, config.max_position_embeddings)
    ids = torch.randint(config.vocab_size, (2, length), generator=torch.Generator().manual_seed(0))
    ids[0] = torch.tensor(prompt * length)[:length]
    if config.model_type != "bert":
        return {"input_ids": ids}
    before = (torch.arange(length) < torch.tensor([[length], [length // 2]])).long()
    return {"input_ids": ids, "attention_mask": before, "token_type_ids": before.flip(0, 1)}


def greedy_line(model: transformers.GenerationMixin, prompt: list[int]) -> str:
    ids = torch.tensor([prompt])
    model.generation_config = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS)
    text = model.generate(ids, attention_mask=torch.ones_like(ids))
    return ",".join(map(str, text[0, len(prompt) :].tolist()))


def compare(name: str, degrees: list[int], device: str, scratch: Path) -> bool:
    folder = model_folder(name)
    config = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, config.architectures[0]).from_pretrained(folder, dtype=torch.float32)
    prompts = transformers.AutoTokenizer.from_pretrained(folder)(PROMPTS).input_ids
    inputs = make_inputs(config, prompts[0])
    save_file(inputs, scratch / "in")
    output = "logits" if "LM" in config.architectures[0] else "last_hidden_state"
    wanted = model(**inputs)[output]
    lines = [greedy_line(model, prompt) for prompt in prompts] if model.can_generate() else []
    agrees = True
    for degree in degrees:
        flags = ["--tp", degree, "--device", device]
        shardc("run", name, "--inputs", scratch / "in", "--fetch", output, "-o", scratch / "out", *flags)
        error = float((load_file(scratch / "out")[output] - wanted).abs().max() / wanted.abs().max())
        tokens = [word for prompt in prompts for word in ("--tokens", ",".join(map(str, prompt)))]
        length = ["--max-new-tokens", NEW_TOKENS, "--eos", "none"]
        got = shardc("generate", name, *tokens, *length, *flags).split() if lines else []
        verdict = "" if not lines else "; the same tokens" if got == lines else "; OTHER TOKENS"
        print(f"{name} --tp {degree}: {output} off by {error:.1e} of the largest{verdict}", flush=True)
        agrees &= error <= TOLERANCE and got == lines
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("models", nargs="*", default=MODELS, help="folders, or names to download")
    parser.add_argument("--tp", type=int, nargs="+", default=[1, 2, 4, 7])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        verdicts = [compare(name, options.tp, options.device, Path(scratch)) for name in options.models]
    if not all(verdicts):
        sys.exit(f"error: other tokens, or past the tolerance of {TOLERANCE}")


if __name__ == "__main__":
    main()
