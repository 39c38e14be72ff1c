"""Writes to tests/hub/op_lists what `ops` lists for the tiny models. Its argument is the shardc of release 0.1.

Users assert on these lists, so later releases keep them. A line has a layer, and its ops up to the next layer's.
"""

import json
import subprocess
import sys
from itertools import groupby
from pathlib import Path

HERE = Path(__file__).parent


def section(family, options):
    flags = [f"--{option}" for option in options.split()]
    printed = subprocess.check_output([sys.argv[1], "ops", HERE / "folders" / family / "model", "--json", *flags])
    yield f"# {options}"
    for layer, ops in groupby(json.loads(printed)["ops"], lambda op: op["layer"] or ""):
        yield " ".join([f"{layer}:", *("/".join(filter(None, [op["type"], op["mesh_axis"]])) for op in ops)])


if __name__ == "__main__":
    (HERE / "op_lists").mkdir(exist_ok=True)
    for folder in (HERE / "folders").iterdir():
        first, last = ("last_hidden_state",) * 2 if folder.name == "bert" else ("logits", "loss")
        choices = ["tp=1", f"tp=2 dp=2 fetch={first}", f"tp=3 sequence-parallel fetch={last}"]
        lines = [line for options in choices for line in section(folder.name, options)]
        (HERE / "op_lists" / f"{folder.name}.txt").write_text("\n".join(lines) + "\n")
