"""Times contenders in turn, each loaded in processes of its own."""

import atexit
import math
import os
import re
import select
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from common import Failure

LOOPBACK = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "GLOO_SOCKET_IFNAME": "lo"}
WARM_UP_ROUNDS = 2


@dataclass
class Command:
    words: Sequence[object]
    environment: dict[str, str] = field(default_factory=dict)
    cores: Sequence[int] = ()  # none stands for all of this process's

    def start(self) -> subprocess.Popen[bytes]:
        def prepare() -> None:
            os.setpgid(0, 0)  # so that its children stop with it
            if self.cores:
                os.sched_setaffinity(0, self.cores)

        words, environment = [str(word) for word in self.words], os.environ | LOOPBACK | self.environment
        pipe = subprocess.PIPE
        return subprocess.Popen(words, bufsize=0, stdin=pipe, stdout=pipe, env=environment, preexec_fn=prepare)


class Worker:
    """Its processes answer each line on stdin with two numbers: the seconds of one run, and its result.

    They are stopped between turns, since idle threads may spin.
    """

    def __init__(self, name: str, *commands: Command) -> None:
        self.name = name
        self.seconds: list[float] = []  # of each turn
        self.results: list[float] = []  # of each run
        self.deadline: float | None = None  # on the monotonic clock
        self.processes = [command.start() for command in commands]
        atexit.register(self.kill)

    def process_ids(self) -> list[int]:
        return [process.pid for process in self.processes if process.returncode is None]

    def signal(self, number: signal.Signals) -> None:
        for pid in self.process_ids():
            with suppress(ProcessLookupError):
                os.killpg(os.getpgid(pid), number)

    def read_answer(self, process: subprocess.Popen[bytes]) -> tuple[float, float]:
        assert process.stdout
        patience = None if self.deadline is None else max(0, self.deadline - time.monotonic())
        if not select.select([process.stdout], [], [], patience)[0]:
            raise TimeoutError(f"{self.name} ran out of time")
        words = process.stdout.readline().split()
        if not words:
            raise Failure(f"error: {self.name} stopped")
        return float(words[0]), float(words[1])

    def run(self, repeats: int = 1) -> None:
        """One turn, whose time is the median of its runs. A run ends with its slowest process."""
        self.signal(signal.SIGCONT)
        for process in self.processes:
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.write(b"\n" * repeats)
        runs = [max(self.read_answer(process) for process in self.processes) for _ in range(repeats)]
        self.signal(signal.SIGSTOP)
        self.seconds.append(statistics.median(seconds for seconds, _ in runs))
        self.results += [result for _, result in runs]

    def peak_bytes(self) -> int:
        """The sum of its processes' peak resident memory."""
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in self.process_ids()]
        return sum(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) * 1024

    def finish(self) -> None:
        self.signal(signal.SIGCONT)
        for process in self.processes:
            assert process.stdin
            process.stdin.close()
        self.wait()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait()

    def wait(self) -> None:
        for process in self.processes:
            with process:
                pass


class LaunchedWorker(Worker):
    """The processes of an mpirun on this machine, of which only the first reads and answers."""

    def __init__(self, name: str, ranks: int, command: Command) -> None:
        words = ["mpirun", "-n", ranks, "--bind-to", "hwthread", "--use-hwthread-cpus", *command.words]
        super().__init__(name, Command(words, command.environment))

    def process_ids(self) -> list[int]:
        lists = [path for pid in super().process_ids() for path in Path(f"/proc/{pid}/task").glob("*/children")]
        return [int(pid) for children in lists for pid in children.read_text().split()]


def end_workers_on_signals() -> None:
    """They are in process groups of their own, and stopped, so only this process's exit can end them."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))


def require_agreement(own: Worker, other: Worker, first_tolerance: float, tolerance: float) -> None:
    """Of every run so far, relatively. Rounding errors grow in training, so the first run has its own tolerance."""
    for run, (ours, theirs) in enumerate(zip(own.results, other.results, strict=False)):
        if not math.isclose(ours, theirs, rel_tol=tolerance if run else first_tolerance):
            raise Failure(
                f"error: the results of run {run + 1} differ, so the times do not compare:\n"
                f"  {own.name}: {ours:.8g}\n  {other.name}: {theirs:.8g}"
            )
