"""Times greedy decoding at batch 1 in shardc and in PyTorch eager, in turn. The times are of one token."""

import argparse
import json
import sys

from common import BUILD, PROMPT, ROOT, model_folder
from turns import TUNED_MALLOC, Worker, compete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", nargs="?", default="openai-community/gpt2", help="a folder, or a name to download")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtype", choices=("f32", "bf16", "f16"), default="f32")
    for flag, default in (("new-tokens", 64), ("tp", 2), ("threads", 2), ("rounds", 20)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()
    folder = model_folder(options.model)
    own = [BUILD / "bench-worker", folder, PROMPT, "generate", "max-new-tokens", options.new_tokens]
    own += ["tp", options.tp, "threads", options.threads, "device", options.device, "dtype", options.dtype]
    workers = [Worker(f"shardc --tp {options.tp}", own)]
    peer = [sys.executable, ROOT / "bench/torch_decoder.py", folder, options.device, options.dtype, options.threads]
    peers = {"transformers": "transformers"}
    if json.loads((folder / "config.json").read_text())["model_type"] == "gpt2":
        peers = {"PyTorch eager": "lean", **peers}
    for name, kind in peers.items():
        workers.append(Worker(name, [*peer, kind, PROMPT, options.new_tokens], GLIBC_TUNABLES=TUNED_MALLOC))
    # In 16 bits the texts soon part, which leaves the work the same.
    compete(workers, options.rounds, 0 if options.dtype == "f32" else float("inf"), "sum of ids")


if __name__ == "__main__":
    main()
