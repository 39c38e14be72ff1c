"""What pip has installed."""

import importlib.metadata
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import shardc
from models import ROOT, TINY_GPT2

COMMAND = Path(sysconfig.get_path("scripts"), "shardc")


def test_the_command_the_module_and_the_wheel_have_one_version():
    assert importlib.metadata.version("shardc") == shardc.__version__
    assert subprocess.check_output([COMMAND, "--version"], text=True) == f"shardc {shardc.__version__}\n"


def test_the_wheel_is_typed_and_for_any_python():
    distribution = importlib.metadata.distribution("shardc")
    assert "Tag: py3-none-linux_" in distribution.read_text("WHEEL")
    others = {
        file.name for file in distribution.files if file.suffix not in (".py", ".pyc") and "-" not in file.parts[0]
    }
    assert others == {"shardc", "libshardc.so", "py.typed"}


def test_the_command_is_the_program_itself():
    assert COMMAND.read_bytes().startswith(b"\x7fELF")
    assert subprocess.run([COMMAND, "ops", TINY_GPT2 / "model", "--tp=0"]).returncode == 2
    with subprocess.Popen([COMMAND, "ops", "/dev/stdin"], stdin=subprocess.PIPE) as waiting:
        waiting.terminate()
        assert waiting.wait() == -signal.SIGTERM


def test_the_command_runs_under_mpirun():
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    verify = [COMMAND, "verify", ROOT / "examples/mlp.sg", "--tp=2", "--device=cpu"]
    done = subprocess.run([*mpirun, *verify], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "processes" in done.stderr, done.stderr
    assert done.stdout.count("grad.x") == 1


def test_a_program_for_release_0_1_still_runs(tmp_path):
    program = ROOT / "tests/compatibility/release_0_1.py"
    subprocess.run([sys.executable, "-I", "-W", "error", program], cwd=tmp_path, check=True)
