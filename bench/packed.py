"""Times greedy decoding of GPT-2 in f32 and packed, in turn, and compares their sizes and their losses on a text.

It needs: pip install huggingface_hub 'tokenizers<1' safetensors numpy
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import BUILD, PROMPT, ROOT, SHARDC, gpt2_folder, timing_parser
from contest import compete
from results import Result
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from turns import Command, Worker

NEW_TOKENS = 64


def export_all(gpt2: Path, work: Path) -> dict[str, Path]:
    eight_bits = ROOT / "examples/compression/int8.json"
    config = json.loads(eight_bits.read_text())
    config["compression_training"]["weight_quantization"]["different_groups"] = {
        "tables": {"params": {"start_bits": 8, "target_bits": 8}, "modules": ["wte|wpe"]},
        "blocks": {"params": {"start_bits": 4, "target_bits": 4}, "modules": [r"\.h\."]},
    }
    (work / "int4.json").write_text(json.dumps(config))
    flags: dict[str, list[str | Path]] = {
        "8 bits": ["--packed"],
        "8 bits, int8.json": ["--packed", "--config", eight_bits],
        "blocks in 4 bits": ["--packed", "--config", work / "int4.json"],
        "f32": [],
    }
    for name, own in flags.items():
        subprocess.run([SHARDC, "export", gpt2, "-o", work / name, *own], check=True, capture_output=True)
    return {name: work / name for name in flags}


def main() -> None:
    parser = timing_parser(__doc__)
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.set_defaults(batch=16, length=256)
    options = parser.parse_args()
    gpt2 = gpt2_folder(options.gpt2)
    text = " ".join(options.text.read_text(encoding="utf-8-sig").split())
    ids = np.array(Tokenizer.from_file(str(gpt2 / "tokenizer.json")).encode(text).ids)
    rows = ids[: options.batch * (options.length + 1)].reshape(options.batch, -1)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        save_file({"input_ids": rows[:, :-1].copy(), "targets": rows[:, 1:].copy()}, work / "text")
        models = export_all(gpt2, work)
        for name, model in models.items():
            run: list[str | Path] = [SHARDC, "run", model, "--inputs", work / "text", "--fetch", "loss"]
            subprocess.run([*run, "--device", options.device, "-o", work / "loss"], check=True, capture_output=True)
            size = (model / "model.safetensors").stat().st_size
            print(f"{name:20}{size:12} bytes   loss {load_file(work / 'loss')['loss']:.4f}")
        flags = ["max-new-tokens", NEW_TOKENS, "eos", "none"]
        flags += ["tp", options.tp, "threads", options.threads, "device", options.device]
        prompt = ",".join(map(str, PROMPT))
        workers = [
            Worker(name, Command([BUILD / "bench-worker", model, prompt, "decode", *flags]))
            for name, model in models.items()
        ]
        # The texts soon part, which leaves the work the same.
        Result("packed", "A decoded token", compete(workers, options.rounds)).print()


if __name__ == "__main__":
    main()
