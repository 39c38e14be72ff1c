"""Checks what the manual refers to: files, anchors, commands and options. Each function yields its complaints."""

import re
import subprocess

from pages import ROOT, Page

OPTION = r"(?<![\w-])(?:--[a-z][a-z0-9-]*|-[A-Za-z](?![\w-]))"


def broken_links(page):
    for place, target in page.links():
        name, _, anchor = target.partition("#")
        path = page.path.parent / name if name else page.path
        if not path.exists():
            yield f"{place}: there is no file {name}"
        elif anchor and (path.suffix != ".md" or anchor not in Page(path).anchors()):
            yield f"{place}: {path.name} has no heading for #{anchor}"


def unlisted_pages(readme):
    listed = {target.partition("#")[0] for _, target in readme.links()}
    for path in sorted(ROOT.glob("docs/*.md")):
        if f"docs/{path.name}" not in listed:
            yield f"{readme.name}: no link leads to docs/{path.name}"


def options_by_command(program):
    def first_words(*words):
        text = subprocess.run([program, *words, "--help"], check=True, capture_output=True, text=True).stdout
        return set(re.findall(r"^  (\S+)", text, re.MULTILINE))

    return {command: first_words(command) for command in first_words()}


def listed_options(page):
    """A table that starts with "Option" is for the commands of the last heading or "Taken by" line that names any."""
    commands, in_table = [], False
    for _, line in page.prose:
        if line.startswith(("#", "Taken by")):
            commands = re.findall(r"`([a-z-]+)`", line)
        in_table = line.startswith("| Option") or (in_table and line.startswith("|"))
        if in_table:
            for option in re.findall(OPTION, re.split(r"(?<!\\)\|", line)[1]):
                yield from ((command, option) for command in commands or ["(no command)"])


def differences_from_help(page, options):
    listed = set(listed_options(page))
    helped = {(command, option) for command in options for option in options[command]}
    for command, option in sorted(helped - listed):
        yield f"{page.name}: 'shardc {command} --help' has {option}, and this page does not"
    for command, option in sorted(listed - helped):
        yield f"{page.name}: this page gives {option} to {command}, and 'shardc {command} --help' does not"
    rows = {found[1] for _, line in page.prose if (found := re.match(r"\| `shardc ([a-z-]+)", line))}
    for command in sorted(rows ^ options.keys()):
        yield f"{page.name}: only one of this page and 'shardc --help' has the command {command}"


def unknown_options(block, options):
    """For a block that is not run, this much can still be checked."""
    for command, rest in re.findall(r"\bshardc ([a-z][a-z-]*)([^\n#|;&]*)", block.text.replace("\\\n", " ")):
        for option in re.findall(OPTION, rest):
            if command in options and option not in options[command] | {"--help"}:
                yield f"{block.place}: {command} does not take {option}"
