"""The runner must find each kind of fault that a page can have. It takes the arguments of run.py."""

import tempfile
import unittest
from pathlib import Path

import references
import run
from pages import ManualError, Page

ARGUMENTS = run.parse_arguments()
OPTIONS = references.options_by_command(ARGUMENTS.program)

FAULTS = [
    ("```\ntrue\n```", "needs a language"),
    ("```sh\nfalse\ntrue\n```", "status 1"),
    ("```sh\nfalse | cat\n```", "status 1"),
    ("```sh\necho a\n```\n```output\nb\n```", "but the output is"),
    ("```console\n$ echo a; echo b\na\n```", "but the output is"),
    ("```console\n$ echo 1.5\n1.6\n```", "but the output is"),
    ("```console\n$ echo 'note: a'\nnote: b\n```", "but the output is"),
    ("```console\n$ echo 'error: a'\nerror: a\n```", "status 0"),
    ("<!-- numbers vary -->\n```console\n$ echo 1 FAILED\n2 ok\n```", "but the output is"),
    ("```sg\noutput missing\n```", "unknown name"),
    ("```json\n{,}\n```", "Expecting"),
    ("```python\ndef\n```", "SyntaxError"),
    ("```c\nstatic void f(void) { shardc_missing(); }\n```", "shardc_missing"),
    ("```c\n#include <shardc.h>\nint main(void) { return shardc_version() ? 3 : 0; }\n```", "status 3"),
    ("<!-- replace: a => b -->\n```sh\ntrue\n```", "finds nothing"),
    ("<!-- not run -->\n```sh\ntrue\n```", "this comment"),
    ("<!-- not run: a reason -->\n```sh\nshardc ops model.sg --lr 1\n```", "ops does not take --lr"),
    ("[a](missing.md)", "no file"),
    ("# Here\n[a](#there)", "no heading"),
]

SOUND = """# A `title`, twice
# A `title`, twice
[a](#a-title-twice-1)
<!-- numbers vary -->
<!-- replace: false => true -->
```console
$ false; echo 'note: a'; printf '%s\\n' 'x   2.5e-3' b c 'd e f'
x 10.25
...
d ... f
```
<!-- not run: a reason -->
```sh
false
```
"""


def complaints(text, check=lambda page: run.check_page(page, OPTIONS, ARGUMENTS)):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "page.md"
        path.write_text(text)
        try:
            return "\n".join(check(Page(path)))
        except ManualError as error:
            return str(error)


class RunnerTest(unittest.TestCase):
    def test_each_fault_is_found(self):
        for text, complaint in FAULTS:
            with self.subTest(text):
                self.assertIn(complaint, complaints(text))

    def test_a_sound_page_passes(self):
        self.assertEqual(complaints(SOUND), "")

    def test_options_are_compared_both_ways(self):
        page = "| `shardc ops MODEL` |\n### `ops`\n| Option |\n|---|\n| `--rank R` |\n| `--lr X` |\n"
        options = {"ops": {"--rank", "--json"}, "doctor": set()}
        found = complaints(page, lambda page: references.differences_from_help(page, options))
        self.assertRegex(found, r"^.*has --json.*\n.*gives --lr.*\n.*command doctor$")


if __name__ == "__main__":
    unittest.main(argv=["runner_test"])
