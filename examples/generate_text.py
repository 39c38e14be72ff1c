"""Continues a text with a Hugging Face model, and prints it as it grows.

It needs the Python package of shardc, and: pip install tokenizers
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import shardc
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer


def open_tokenizer(folder: Path) -> Any:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # From version 1 on, only a compiled tokenizer encodes. transformers still installs an earlier one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a folder, or a name to download")
    parser.add_argument("--tp", type=int, default=1, help="tensor-parallel degree")
    parser.add_argument("--max-new-tokens", type=int, default=32)
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    folder = Path(options.model)
    if not folder.is_dir():
        wanted = ["config.json", "generation_config.json", "tokenizer.json", "model*.safetensors*"]
        folder = Path(snapshot_download(options.model, allow_patterns=wanted))

    with shardc.load(folder, tp=options.tp) as model, model.generator() as generator:
        tokenizer = open_tokenizer(folder)
        ids = tokenizer.encode(options.prompt).ids
        new_ids = generator.generate(
            ids,
            max_new_tokens=options.max_new_tokens,
            temperature=options.temperature,
            seed=options.seed,
        )
        shown = 0
        for new in new_ids:
            ids.append(new)
            # A character may take several tokens, and decodes as U+FFFD until its last.
            text = tokenizer.decode(ids).rstrip("\ufffd")
            print(text[shown:], end="", flush=True)
            shown = len(text)
        print(tokenizer.decode(ids)[shown:])


if __name__ == "__main__":
    try:
        main()
    except shardc.Error as error:
        sys.exit(f"error: {error}")
