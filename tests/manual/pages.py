"""Reads the manual's pages: their code blocks, with the comments that say how to run them, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIRECTIVES = ("not run", "file", "setup", "replace", "numbers vary")


class ManualError(Exception):
    pass


@dataclass
class Block:
    place: str
    language: str
    text: str = ""
    directives: list = field(default_factory=list)
    output: "Block | None" = None

    def values(self, name):
        return [value for key, value in self.directives if key == name]


class Page:
    def __init__(self, path):
        self.path = Path(path).resolve()
        self.name = str(self.path.relative_to(ROOT)) if self.path.is_relative_to(ROOT) else self.path.name
        self.blocks = []
        self.prose = []  # the place and the text of each line outside the blocks
        self._read()

    def _read(self):
        block, indent, directives = None, "", []
        for number, line in enumerate(self.path.read_text(encoding="utf-8").splitlines(), 1):
            place = f"{self.name}:{number}"
            fence = re.fullmatch(r"( *)(?:```|~~~)(.*)", line)
            if block and fence:
                self._add(block)
                block = None
            elif block:
                block.text += line.removeprefix(indent) + "\n"
            elif fence:
                block, indent, directives = Block(place, fence[2].strip(), directives=directives), fence[1], []
            elif comment := re.fullmatch(r" *<!-- *(.*?)(?:: +(.*?))? *-->", line):
                if comment[1] not in DIRECTIVES or bool(comment[2]) == (comment[1] == "numbers vary"):
                    raise ManualError(f"{place}: this comment is none of those in tests/manual/README.md")
                directives.append((comment[1], comment[2]))
            elif directives and line.strip():
                raise ManualError(f"{place}: text lies between a comment and its block")
            else:
                self.prose.append((place, line))
        if block:
            raise ManualError(f"{block.place}: this block never ends")

    def _add(self, block):
        if block.language != "output":
            self.blocks.append(block)
        elif self.blocks and self.blocks[-1].language in ("sh", "c", "python") and not self.blocks[-1].output:
            self.blocks[-1].output = block
        else:
            raise ManualError(f"{block.place}: an output block must follow a block of sh, c or python")

    def links(self):
        for place, line in self.prose:
            for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", line)):
                if not re.match(r"[a-z]+:", target):
                    yield place, target

    def anchors(self):
        """As GitHub makes them."""
        counts = Counter()
        for _, line in self.prose:
            if heading := re.fullmatch(r"#+ +(.*)", line):
                anchor = re.sub(r"[^\w\- ]", "", heading[1].lower()).replace(" ", "-")
                yield f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor
                counts[anchor] += 1


def manual_paths():
    return [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
