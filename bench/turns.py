"""Times contenders in turn, each loaded in a process of its own."""

import atexit
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# The default allocator returns large blocks to the kernel, which costs PyTorch up to a third.
TUNED_MALLOC = ":".join(
    f"glibc.malloc.{setting}" for setting in ("mmap_max=0", "trim_threshold=17179869184", "hugetlb=1", "arena_max=1")
)
LOOPBACK = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "GLOO_SOCKET_IFNAME": "lo"}
WARM_UP_ROUNDS = 2
# Lets the last worker's threads stop spinning.
PAUSE_SECONDS = 0.25


class Worker:
    def __init__(self, name: str, command: list[object], **environment: str) -> None:
        self.name = name
        self.seconds: list[float] = []
        self.loss = 0.0
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def ask(self) -> list[str]:
        assert self.process.stdin and self.process.stdout
        print(file=self.process.stdin, flush=True)
        return self.process.stdout.readline().split()

    def run(self) -> None:
        time.sleep(PAUSE_SECONDS)
        answer = self.ask()
        if not answer:
            sys.exit(f"error: {self.name} stopped")
        self.seconds.append(float(answer[0]))
        self.loss = float(answer[1])

    def process_ids(self) -> list[int]:
        return [self.process.pid]

    def finish(self) -> float:
        """Ends the worker, and gives the sum of its processes' peak resident memory, in GB."""
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in self.process_ids()]
        self.process.communicate()
        return sum(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) * 1024 / 1e9


class LaunchedWorker(Worker):
    """The processes of an mpirun on this machine. They are stopped between turns, since waiting ranks may spin."""

    def __init__(self, name: str, ranks: int, command: list[object], **environment: str) -> None:
        super().__init__(
            name,
            ["mpirun", "-n", ranks, "--bind-to", "hwthread", "--use-hwthread-cpus", *command],
            **LOOPBACK | environment,
        )
        atexit.register(self.signal_ranks, signal.SIGCONT)

    def process_ids(self) -> list[int]:
        lists = Path(f"/proc/{self.process.pid}/task").glob("*/children") if self.process.poll() is None else []
        return [int(pid) for children in lists for pid in children.read_text().split()]

    def signal_ranks(self, number: signal.Signals) -> None:
        for pid in self.process_ids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def ask(self) -> list[str]:
        self.signal_ranks(signal.SIGCONT)
        answer = super().ask()
        self.signal_ranks(signal.SIGSTOP)
        return answer

    def finish(self) -> float:
        self.signal_ranks(signal.SIGCONT)
        return super().finish()


def print_table(workers: list[Worker], checked: str) -> None:
    own = workers[0].seconds[WARM_UP_ROUNDS:]
    width = max(len(worker.name) for worker in workers) + 2
    print(f"{'':{width}}{'median ms':>10}{'least ms':>10}{'peak GB':>9}{checked:>12}  shardc's speed (range)")
    for worker in workers:
        seconds = worker.seconds[WARM_UP_ROUNDS:]
        ratios = [theirs / ours for theirs, ours in zip(seconds, own, strict=True)]
        print(
            f"{worker.name:{width}}{statistics.median(seconds) * 1e3:10.2f}{min(seconds) * 1e3:10.2f}"
            f"{worker.finish():9.2f}{worker.loss:12.7g}"
            f"  {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def require_agreement(workers: list[Worker], tolerance: float, checked: str) -> None:
    if any(not abs(worker.loss - workers[0].loss) <= tolerance * worker.loss for worker in workers):
        results = "".join(f"\n  {worker.name}: {worker.loss:.7g}" for worker in workers)
        sys.exit(f"error: the {checked} differs, so the times do not compare:{results}")


def compete(workers: list[Worker], rounds: int, tolerance: float, checked: str = "loss") -> None:
    """The first worker is shardc. It fails unless their first and last results agree within `tolerance`, relatively."""
    for turn in range(WARM_UP_ROUNDS + rounds):
        for worker in workers:
            worker.run()
        if turn == 0:
            require_agreement(workers, tolerance, checked)
    print_table(workers, checked)
    require_agreement(workers, tolerance, checked)
