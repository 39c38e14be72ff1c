"""What the benchmarks share: the published models and the built programs."""

import argparse
import os
import subprocess
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent
BUILD = Path(os.environ.get("SHARDC_BUILD", ROOT / "build")).resolve()
SHARDC = BUILD / "shardc"
GPT2 = ROOT / "examples/gpt2.sg"
# "A compiler that splits a model over many devices has to", for GPT-2.
PROMPT = [32, 17050, 326, 30778, 257, 2746, 625, 867, 4410, 468, 284]


class Failure(SystemExit):
    """Unless it is caught, it ends the benchmark with its message."""


def gpt2_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--gpt2", type=Path, help="a folder with openai-community/gpt2 (default: download it)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    return parser


def timing_parser(description: str | None) -> argparse.ArgumentParser:
    parser = gpt2_parser(description)
    for flag, default in (("batch", 4), ("length", 128), ("tp", 2), ("threads", 2), ("rounds", 20)):
        parser.add_argument(f"--{flag}", type=int, default=default)
    return parser


def model_folder(name: str) -> Path:
    """The folder itself, or a download without the weights' other formats."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(name, allow_patterns=["model*.safetensors", "*.json", "*.txt"], ignore_patterns="*/*")
    )


def gpt2_folder(given: Path | None) -> Path:
    return given or model_folder("openai-community/gpt2")


def shardc(*words: object, patience: float | None = None) -> str:
    done = subprocess.run([SHARDC, *map(str, words)], capture_output=True, text=True, check=False, timeout=patience)
    if done.returncode:
        raise Failure(done.stderr)
    return done.stdout


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)
