"""Times the compiler on the op list of a deep model, and counts the kernels that depth adds."""

import argparse
import statistics
import timeit

from common import GPT2, shardc

ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    listing = ["ops", GPT2, "--tp", 8, "--device", parser.parse_args().device]
    seconds = timeit.repeat(lambda: shardc(*listing, "-D", "layers=96"), repeat=ROUNDS, number=1)
    print(f"ops, 96 layers, --tp 8: {statistics.median(seconds):.3f} s")
    for layers in (2, 96):
        steps = shardc(*listing, "-D", f"layers={layers}", "--stage", "final").split()
        print(f"{layers} layers: {len(steps)} steps, {len({s for s in steps if s[-1].isdigit()})} kernels")


if __name__ == "__main__":
    main()
