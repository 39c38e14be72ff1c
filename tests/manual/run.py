#!/usr/bin/env python3
"""Runs the manual's examples, and checks its links and its list of options. README.md here has the conventions."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

import references
from blocks import Runner, furnish
from pages import ROOT, ManualError, Page, manual_paths


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="default: the whole manual")
    parser.add_argument("--program", type=Path, default=ROOT / "build/shardc")
    parser.add_argument("--library", type=Path, default=ROOT / "build/libshardc.so", help="for C blocks")
    parser.add_argument("--cc", type=shlex.split, default="cc", help="the compiler of C blocks, with any flags")
    parser.add_argument("--python", action="store_true", help="run the pages that have Python, without their C")
    return parser.parse_args()


def is_python_to_run(block):
    return block.language == "python" and not block.values("not run")


def run_blocks(page, arguments):
    library = arguments.library.resolve()
    compile_c = [*arguments.cc, "-std=c17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'include'}"]
    link_c = [str(library), f"-Wl,-rpath,{library.parent}", "-lm", "-pthread"]
    with tempfile.TemporaryDirectory(prefix="shardc-manual-") as folder:
        furnish(Path(folder), arguments.program.resolve())
        runner = Runner(Path(folder), arguments.python, None if arguments.python else compile_c, link_c)
        for block in page.blocks:
            try:
                runner.run(block)
            except ManualError as error:
                yield str(error)


def check_page(page, options, arguments):
    yield from references.broken_links(page)
    if page.name == "README.md":
        yield from references.unlisted_pages(page)
    if page.name == "docs/commands.md":
        yield from references.differences_from_help(page, options)
    for block in page.blocks:
        if block.values("not run"):
            yield from references.unknown_options(block, options)
    yield from run_blocks(page, arguments)


def main():
    arguments = parse_arguments()
    options = references.options_by_command(arguments.program)
    pages = [Page(path) for path in arguments.pages or manual_paths()]
    if arguments.python:
        pages = [page for page in pages if any(map(is_python_to_run, page.blocks))]
    complaints = []
    for page in pages:
        found = list(check_page(page, options, arguments))
        left_out = sum(bool(block.values("not run")) for block in page.blocks)
        summary = f"{page.name}: {len(page.blocks)} blocks, {left_out} marked as not run, {len(found)} faults"
        print(summary, *found, sep="\n", flush=True)
        complaints += found
    return 1 if complaints or not pages else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ManualError as error:
        sys.exit(str(error))
