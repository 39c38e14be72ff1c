"""Times shardc on one GPU beside PyTorch, tries each of its switches, and gives each kernel's share of peak.

A contender that fails, computes another result or runs out of time gets a note, the others go on, and the status is 1.
shardc's speed is the median, over the rounds, of the other's time over shardc's in that round.
"""

import argparse
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from common import Failure, positive, shardc
from contenders import PEERS, Contender, make_job, peer_answer, shardc_contender, shardc_options
from contest import say, take_turns, tolerances
from job import Job
from results import Report, Result, Row, Verdict
from shares import Peak, copy_verdicts, print_kernels, read_kernels
from turns import WARM_UP_ROUNDS, Worker, end_workers_on_signals, require_agreement
from workloads import GPU_WORKLOADS, Workload

PARTS = ("step", "decode", "kernels", "f32", "switches")
RIVALS = {"step": "compile", "decode": "eager"}  # whom each target is set against
SIMULATED = "SIMULATED: shardc ran on gpusim and PyTorch on the CPU, so no figure says anything about a real GPU"
OWN = shardc_contender({})
LARGEST_SHARE_OF_TIME = 1 / 3  # for one contender
SWITCH_ROUNDS, TRACED_STEPS = 3, 4
F32_BATCH_DIVISOR = 4  # so that two contenders fit on a card


def switches() -> list[str]:
    listed = re.findall(r"--no-tuning \S+\s+switch off (.+) or all", shardc("train", "--help"))
    if not listed:
        raise Failure("error: the help of shardc train lists nothing for --no-tuning")
    return [*listed[0].split(", "), "all"]


@dataclass
class Benchmark:
    options: argparse.Namespace
    scratch: Path
    deadline: float
    is_simulated: bool
    jobs: dict[str, Job] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def patience(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("earlier parts used up the time")
        return min(left, LARGEST_SHARE_OF_TIME * float(self.options.seconds))

    @contextmanager
    def attempt(self, subject: str, row: Row | None = None) -> Iterator[None]:
        say(subject)
        try:
            yield
        except (Failure, TimeoutError, subprocess.TimeoutExpired) as error:
            reason = "it ran out of time" if isinstance(error, subprocess.TimeoutExpired) else str(error)
            reason = " ".join(reason.removeprefix("error:").split())
            self.failures.append(f"{subject}: {reason}")
            if row:
                row.note = f"FAILED: {reason}"

    def workload(self, kind: str) -> Workload:
        return GPU_WORKLOADS[kind].shrunk() if self.is_simulated else GPU_WORKLOADS[kind]

    def job(self, kind: str) -> Job:
        if kind not in self.jobs:
            work, folders = self.workload(kind), [self.options.gpt2, *(job.folder for job in self.jobs.values())]
            weights = next((Path(folder, "model.safetensors") for folder in folders if folder), None)
            job = make_job(kind, work.shape, work.batch, work.length, self.scratch, weights)
            self.jobs[kind] = replace(job, device="cuda", dtype="bf16", is_simulated=self.is_simulated)
        return self.jobs[kind]

    def duel(self, own: Worker, contender: Contender, job: Job, row: Row) -> None:
        """One rival at a time, so that both fit on the card."""
        work = self.workload(job.kind)
        rounds = work.rounds if contender.role == "peer" else min(work.rounds, SWITCH_ROUNDS)
        tolerance = tolerances(replace(job, dtype="tf32") if "--tf32" in contender.name else job)
        own.seconds.clear()
        own.deadline = time.monotonic() + self.patience()
        rival = contender.start(job)
        rival.deadline = own.deadline
        try:
            for count in (WARM_UP_ROUNDS, rounds):
                take_turns([own, rival], count, work.repeats)
                require_agreement(own, rival, *tolerance)
            row.add_worker(rival, own)
        finally:
            rival.kill()

    def race(self, name: str, title: str, job: Job, contenders: list[Contender]) -> Result:
        rows, own = [Row(contender.name, contender.role) for contender in (OWN, *contenders)], None
        for contender, row in zip(contenders, rows[1:], strict=True):
            with self.attempt(f"{name}, {contender.name}", row):
                own = own or OWN.start(job)
                self.duel(own, contender, job, row)
                rows[0].add_worker(own, own)
            if own and row.note:  # It may be the one that failed.
                own.kill()
                own = None
        if own:
            own.kill()
        for row in rows:
            row.peak_bytes = 0  # It is the host's.
        return Result(name, f"{title}, {job.dtype}", rows)

    def peers(self, kind: str) -> Iterator[Result]:
        work = self.workload(kind)
        result = self.race(kind, work.title, self.job(kind), [PEERS["eager"], PEERS["compile"]])
        rivals = [row for row in result.rows if row.name == PEERS[RIVALS[kind]].name and row.ratios]
        result.verdicts = [Verdict(f"against {row.name}", row.ratio, work.target) for row in rivals]
        yield result

    def switches(self) -> Iterator[Result]:
        variants = [shardc_contender({"no-tuning": switch}, "variant") for switch in switches()]
        for kind in GPU_WORKLOADS:
            yield self.race(f"switches-{kind}", f"Switches: {self.workload(kind).title}", self.job(kind), variants)

    def f32(self) -> Iterator[Result]:
        """Only here must the tokens be equal, since in 16 bits two texts soon part."""
        step, decode = (replace(self.job(kind), dtype="f32") for kind in ("step", "decode"))
        step = replace(step, batch=max(1, step.batch // F32_BATCH_DIVISOR))
        contenders = [shardc_contender({"tf32": ""}, "variant"), PEERS["eager"]]
        yield self.race("f32-step", f"AdamW step, {step.batch} x {step.length}", step, contenders)
        yield self.race("f32-decode", self.workload("decode").title, decode, [PEERS["eager"]])

    def trace(self, job: Job) -> Path:
        path: Path = self.options.logs / f"trace-{job.kind}.json"
        own = {"steps": TRACED_STEPS} if job.kind == "step" else {"tokens": ",".join(map(str, job.prompt))}
        flags = [f"--{name}={value}" for name, value in (shardc_options(job) | own | {"trace": path}).items()]
        shardc("train" if job.kind == "step" else "generate", job.folder, *flags, patience=self.patience())
        return path

    def kernels(self) -> Iterator[Result]:
        """Decoding gets no verdict: its kernels are too short for the events around them."""
        peak = Peak(**peer_answer("torch_peak.py", self.job("step"), self.patience()))
        rates = f"a bf16 product reaches {peak.flops / 1e9:.0f} GFLOP/s, and a copy {peak.bandwidth / 1e9:.0f} GB/s"
        for kind in GPU_WORKLOADS:
            kernels = read_kernels(self.trace(self.job(kind)))
            print(f"\nKernels: {self.workload(kind).title}, bf16; {rates}")
            print_kernels(kernels, peak)
            if kind == "step":
                yield Result("kernels", rates, [], copy_verdicts(kernels, peak))

    def run(self, part: str) -> Iterator[Result]:
        with self.attempt(part):
            others = {"kernels": self.kernels, "f32": self.f32, "switches": self.switches}
            yield from self.peers(part) if part in GPU_WORKLOADS else others[part]()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("gpu-check --bench", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)")
    add("--gpt2", type=Path, metavar="FOLDER", help="has openai-community/gpt2 (default: random weights)")
    add("--seconds", type=positive, default=570, help="the time for everything (default: %(default)s)")
    add("--logs", type=Path, required=True, help=argparse.SUPPRESS)
    add("--gpu", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in set(options.parts) - set(PARTS):
        parser.error(f"{name!r} is not one of {', '.join(PARTS)}")
    if options.gpt2 and not (options.gpt2 / "model.safetensors").is_file():
        parser.error(f"{options.gpt2} has no model.safetensors")
    if options.gpt2 and "gpusim" in options.gpu.lower():
        parser.error("the simulator runs a shrunk model, which --gpt2 does not fit")
    if options.gpu.startswith("error:"):
        raise Failure("error: there is no GPU to time")
    for package in ("torch", "numpy"):
        if not importlib.util.find_spec(package):
            raise Failure(f"error: {sys.executable} has no {package}; name another Python in SHARDC_PYTHON")
    return options


def main() -> None:
    options = parse_options()
    end_workers_on_signals()
    is_simulated = "gpusim" in options.gpu.lower()
    report = Report({"hardware": options.gpu, "torch": importlib.metadata.version("torch")})
    report.setting |= {"weights": str(options.gpt2 or "random")} | ({"note": SIMULATED} if is_simulated else {})
    report.print_setting()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch), time.monotonic() + options.seconds, is_simulated)
        for part in options.parts or PARTS:
            for result in benchmark.run(part):
                result.name += " (simulated)" * is_simulated
                if result.rows:
                    result.print()
                report.results.append(result)
                report.save(options.logs / "bench.json")
    report.print_verdicts()
    print("", *(f"FAILED {failure}" for failure in benchmark.failures), *[SIMULATED] * is_simulated, sep="\n")
    print(f"The figures and the traces are in {options.logs}")
    sys.exit(bool(benchmark.failures))


if __name__ == "__main__":
    main()
