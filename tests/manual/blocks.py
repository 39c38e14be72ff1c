"""Runs the blocks of one page, in order, in a scratch folder."""

import contextlib
import io
import json
import os
import re
import shlex
import shutil
import struct
import subprocess
import traceback

from pages import ROOT, ManualError

FAMILIES = {"gpt2": "gpt2", "bert": "bert_masked_lm", "llama": "llama"}
NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"


def furnish(folder, program):
    """Makes the folder look like a built checkout, with tiny stand-ins for what a reader would download."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "build").mkdir()
    (folder / "build/shardc").symlink_to(program)
    for name, family in FAMILIES.items():
        shutil.copytree(ROOT / "tests/hub/folders" / family / "model", folder / name)
    vocabulary = json.loads((folder / "gpt2/config.json").read_text())["vocab_size"]
    ids = [7 * i % vocabulary for i in range(1000)]
    header = f"{{'descr': '<i8', 'fortran_order': False, 'shape': ({len(ids)},), }}".ljust(117) + "\n"
    (folder / "tokens.npy").write_bytes(
        b"\x93NUMPY\x01\x00" + struct.pack(f"<H{len(header)}s{len(ids)}q", len(header), header.encode(), *ids)
    )
    (folder / "book.txt").write_text("It was the best of books, it was the worst of books.\n" * 100)


def output_matches(shown, printed, numbers_vary=False):
    def pattern_of(line):
        if line.strip() == "...":
            return r"(?:.*\n)*?"
        texts = line.rstrip().split("...")
        if numbers_vary:
            texts = [f" *{NUMBER}".join(map(re.escape, re.split(f" *{NUMBER}", text))) for text in texts]
        else:
            texts = map(re.escape, texts)
        return ".*".join(texts) + r" *\n"

    shows_notes = re.search(r"^note: ", shown, re.MULTILINE)
    lines = [line for line in printed.splitlines() if shows_notes or not line.startswith("note: ")]
    return re.fullmatch("".join(map(pattern_of, shown.splitlines())), "".join(f"{line}\n" for line in lines))


def transcript(block, text):
    """The commands of a console block, each with the output that is shown under it."""
    before, *entries = re.split(r"^\$ ", text, flags=re.MULTILINE)
    if before or not entries:
        raise ManualError(f"{block.place}: a console block starts with '$ '")
    return [re.fullmatch(r"((?:.*\\\n)*.*)\n((?:.*\n)*)", entry).groups() for entry in entries]


class Runner:
    """`compile_c` and `link_c` are the words before and after a C file; without them, C blocks are left out."""

    def __init__(self, folder, python, compile_c=None, link_c=None):
        self.folder, self.python, self.compile_c, self.link_c = folder, python, compile_c, link_c
        self.python_names = {"__name__": "__main__"}
        self.environment = os.environ | {
            "PATH": f"{folder / 'build'}:{os.environ['PATH']}",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_CACHE": str(folder / "hub"),
            "HF_HUB_OFFLINE": "1",  # a block that lacks its mark should fail, and not download
            "PIP_NO_INDEX": "1",
            "LC_ALL": "C.UTF-8",
        }

    def run(self, block):
        if block.values("not run"):
            return
        for command in block.values("setup"):
            self._shell(block, command)
        text = block.text
        for replacement in block.values("replace"):
            old, arrow, new = replacement.partition(" =>")
            if not arrow or old not in text:
                raise ManualError(f"{block.place}: 'replace: {replacement}' finds nothing to replace")
            text = text.replace(old, new.strip())
        for name in block.values("file"):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")
        if action := getattr(self, f"_run_{block.language}", None):
            action(block, text)
        elif not block.values("file"):
            raise ManualError(f"{block.place}: this block needs a language that can be run, a file, or 'not run'")

    def _shell(self, block, script, status=(0,)):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode not in status:
            raise ManualError(f"{block.place}: status {done.returncode} from\n{script.rstrip()}\n{done.stdout}")
        return done.stdout

    def _compare(self, block, shown, printed):
        if not output_matches(shown, printed, bool(block.values("numbers vary"))):
            raise ManualError(f"{block.place}: the page shows\n{shown}but the output is\n{printed}")

    def _compare_output(self, block, printed):
        if block.output:
            self._compare(block.output, block.output.text, printed)

    def _run_sh(self, block, text):
        self._compare_output(block, self._shell(block, text))

    def _run_console(self, block, text):
        for command, shown in transcript(block, text):
            self._compare(block, shown, self._shell(block, command, (1, 2) if "error: " in shown else (0,)))

    def _run_sg(self, block, text):
        name = (block.values("file") or ["block.sg"])[0]
        if name.endswith(".sg"):  # any other file is a plan, which the page's commands read
            (self.folder / name).write_text(text, encoding="utf-8")
            self._shell(block, f"shardc compile {shlex.quote(name)} --tp 2 --device cpu --emit c")

    def _run_json(self, block, text):
        try:
            json.loads(text)
        except ValueError as error:
            raise ManualError(f"{block.place}: {error}") from None

    def _run_c(self, block, text):
        if not self.compile_c:
            return
        (self.folder / "block.c").write_text(text, encoding="utf-8")
        if re.search(r"^int main\(", text, re.MULTILINE):
            self._shell(block, shlex.join([*self.compile_c, "block.c", "-o", "block", *self.link_c]))
            self._compare_output(block, self._shell(block, "./block"))
        elif block.output:
            raise ManualError(f"{block.place}: C without a main has no output")
        else:
            included = ["-include", "shardc.h", "-include", "stdio.h", "-Wno-unused-function"]
            self._shell(block, shlex.join([*self.compile_c, *included, "-c", "block.c"]))

    def _run_python(self, block, text):
        printed, home = io.StringIO(), os.getcwd()
        try:
            code = compile(text, block.place, "exec")
            if not self.python:
                return
            os.chdir(self.folder)
            with contextlib.redirect_stdout(printed):
                exec(code, self.python_names)
        except Exception:
            raise ManualError(f"{block.place}: {traceback.format_exc()}") from None
        finally:
            os.chdir(home)
        self._compare_output(block, printed.getvalue())
