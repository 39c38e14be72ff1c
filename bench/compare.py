"""Times shardc beside PyTorch, JAX, llama.cpp and the floor, in turn and on the same two cores.

shardc's speed is the median, over the rounds, of the other's time over shardc's in that round.
bench/run sets up the peers.
"""

import argparse
import importlib.metadata
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from common import BUILD, model_folder, positive, shardc
from contenders import (
    PEERS,
    Contender,
    make_job,
    shardc_contender,
    with_fastest_products,
    with_wider_weights,
    workload_job,
)
from contest import Contest, compete, say
from job import Job
from results import Report, Result, Row, Verdict
from turns import Command, Worker, end_workers_on_signals
from workloads import (
    CHECKPOINTS,
    CORES_TARGET,
    FLOOR_SHARE_TARGET,
    NARROW_TARGET,
    SCALED_BATCH,
    SCALED_LENGTH,
    SCALED_SHAPE,
    SCALING_ROUNDS,
    START_ROUNDS,
    START_TARGETS,
    STARTED,
    WORKLOADS,
    Workload,
)

PARTS = [*WORKLOADS, *(f"start-{name}" for name in STARTED), "cores", "scaling"]
# These keep the whole run short.
ON_REQUEST = ("start-decode", "start-tiny", *(part for part in PARTS if part.startswith("500m")))
PACKAGES = {"jax": "jax", "llama.cpp": "llama-cpp-python", "": "torch"}  # by how a peer's name begins
RANKS = 2


def last_cache_bytes() -> int:
    sizes = Path(f"/sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache").glob("index*/size")
    return max((int(size.read_text().strip().removesuffix("K")) * 1024 for size in sizes), default=0)


def read_bytes(job: Job) -> float:
    """Each matrix once, in a step its two moments, and in decoding the cache at its mean length."""
    size = 4 if job.dtype == "f32" else 2
    weights = (1 if job.packed else size) * job.shape.matrix_elements * (3 if job.kind == "step" else 1)
    return weights + size * job.shape.cache_elements(job.length - job.new_tokens / 2) * (job.kind == "decode")


def floor_row(job: Job, peak: Worker, own: Row) -> Row:
    """The products' flops or, if that takes longer, the bytes that no cache can hold, at the best rates."""
    flop_rate, byte_rate = max(peak.seconds), max(peak.results)
    flops, read = job.shape.flops(job.kind, job.batch, job.length), read_bytes(job) - last_cache_bytes()
    row = Row("Floor", "floor", note=f"at {flop_rate / 1e9:.0f} GFLOP/s and {byte_rate / 1e9:.1f} GB/s")
    row.add_rounds([max(flops / flop_rate, read / byte_rate)] * len(own.seconds), own.seconds)
    return row


def against_fastest(result: Result, target: float) -> list[Verdict]:
    fastest = result.fastest_peer()
    return [Verdict(f"against the fastest peer ({fastest.name})", fastest.ratio, target)] if fastest else []


@dataclass
class Comparison:
    options: argparse.Namespace
    scratch: Path
    jobs: dict[str, Job] = field(default_factory=dict)
    timed: set[str] = field(default_factory=set)  # the workloads whose compiled code is known to be in the caches

    def own(self, role: str = "shardc", **options: object) -> Contender:
        return shardc_contender(self.own_options() | options, role)

    def own_options(self) -> dict[str, object]:
        return {"tp": RANKS} | dict(self.options.option)

    def workload(self, name: str) -> Workload:
        return WORKLOADS[name].shrunk() if self.options.shrunk else WORKLOADS[name]

    def job(self, name: str, peers: list[Contender]) -> Job:
        if name not in self.jobs:
            work = self.workload(name)
            checkpoint = CHECKPOINTS.get(work.shape)
            folders = (job.folder for job in self.jobs.values() if job.shape == work.shape)
            weights = next((Path(folder, "model.safetensors") for folder in folders), None)
            if checkpoint and not self.options.random_weights:
                weights = model_folder(checkpoint) / "model.safetensors"
            self.jobs[name] = workload_job(work, self.scratch, weights)
        if self.jobs[name].layout == "stored" and any(peer.chooses_products for peer in peers):
            job = self.jobs[name] = with_fastest_products(self.jobs[name])
            say(f"PyTorch's faster library here is {job.library}, and the default one's faster layout {job.layout}")
        return self.jobs[name]

    def contest(self, name: str) -> Contest:
        peers = [PEERS[peer] for peer in self.options.peers if peer != "floor"]
        peers = [peer for peer in peers if peer.serves(self.job(name, []))]
        variants = [self.own("variant", **{option: value}) for option, value in self.options.variant]
        if self.workload(name).weights == "bf16":
            variants.insert(0, with_wider_weights(self.job(name, []), self.own_options()))
        return Contest(self.job(name, peers), [self.own(), *variants, *peers], BUILD / "bench/caches")

    def runs(self, name: str) -> list[Result]:
        work, contest = self.workload(name), self.contest(name)
        # Some CPUs multiply fewer bits faster than the floor's f32.
        has_floor = "floor" in self.options.peers and (work.kind == "decode" or not work.weights)
        peaks = [Worker("bench-peak", Command([BUILD / "bench-peak"]))] if has_floor else []
        rows = contest.time_runs(self.options.rounds or work.rounds, work.repeats, peaks)
        self.timed.add(name)
        for peak in peaks:
            rows.append(floor_row(contest.job, peak, rows[0]))
            peak.finish()
        result = Result(name, work.title, rows)
        result.verdicts = against_fastest(result, work.target)
        for row in rows:
            if work.parallel_target and row.name == PEERS["parallel"].name:
                result.verdicts.append(Verdict(f"against {row.name}", row.ratio, work.parallel_target))
        if work.kind == "decode" and not work.weights and peaks:
            result.verdicts.append(Verdict("against the floor", rows[-1].ratio, FLOOR_SHARE_TARGET))
        if work.kind == "decode" and work.weights == "bf16":
            result.verdicts.append(Verdict(f"against {rows[1].name}", rows[1].ratio, NARROW_TARGET))
        if work.most_gigabytes:
            result.verdicts.append(Verdict("peak memory", rows[0].peak_bytes / 1e9, work.most_gigabytes, " GB", True))
        return [result]

    def starts(self, name: str) -> list[Result]:
        contest, results = self.contest(name), []
        contest.fill_caches(are_peers_done=name in self.timed)
        for state, target in START_TARGETS.items():
            say(f"timing starts with {state} caches")
            rows = contest.time_starts(self.options.rounds or START_ROUNDS, state == "cold")
            # Who is too slow with a warm cache is no faster with a cold one.
            contest.contenders = [one for one, row in zip(contest.contenders, rows, strict=True) if row.seconds]
            title = f"Start, {state} cache: {self.workload(name).title}"
            results.append(Result(f"start-{name}-{state}", title, rows))
            results[-1].verdicts = against_fastest(results[-1], target)
        return results

    def cores(self) -> list[Result]:
        work = self.workload("step")
        alone = shardc_contender(dict(self.options.option) | {"tp": 1, "threads": 1}, "variant", self.options.cores[:1])
        contest = Contest(self.job("step", []), [self.own(), alone], BUILD / "bench/caches")
        rows = contest.time_runs(self.options.rounds or work.rounds)
        rows[1].note = "on one core"
        verdict = Verdict("two cores against one", rows[1].ratio, CORES_TARGET)
        return [Result("cores", f"Two cores against one: {work.title}", rows, [verdict])]

    def scaling(self) -> list[Result]:
        shape, batch, length = SCALED_SHAPE, SCALED_BATCH, SCALED_LENGTH
        sizes = {
            f"{shape.layers} layers, {batch} x {length}": (shape, batch, length),
            "10x the batch": (shape, 10 * batch, length),
            f"sequences of {shape.context}": (shape, batch, shape.context),
            "10x the layers": (replace(shape, layers=10 * shape.layers), batch, length),
        }
        jobs = [make_job("step", *size, self.scratch) for size in sizes.values()]
        workers = [Worker(name, *self.own().commands(job)) for name, job in zip(sizes, jobs, strict=True)]
        base, *grown = rows = compete(workers, self.options.rounds or SCALING_ROUNDS)
        base_flops, *flops = (job.shape.flops("step", job.batch, job.length) for job in jobs)
        result = Result("scaling", f"Growth of shardc's AdamW step, for a GPT of width {shape.width}", rows)
        for row, growth in zip(grown, (count / base_flops for count in flops), strict=True):
            row.note = f"{growth:.2f}x the flops"
            for measure, value in (("time", row.ratio), ("memory", row.peak_bytes / base.peak_bytes)):
                result.verdicts.append(Verdict(f"{measure} at {row.name}", value, growth, is_limit=True))
        return [result]

    def run(self, part: str) -> list[Result]:
        if part in WORKLOADS:
            return self.runs(part)
        if part.startswith("start-"):
            return self.starts(part.removeprefix("start-"))
        return self.cores() if part == "cores" else self.scaling()


def option_pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name, value


def core_list(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    peers, cores = [*PEERS, "floor"], sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add_pairs = partial(add, type=option_pair, action="append", default=[], metavar="NAME=VALUE")
    parts = f"{', '.join(PARTS)}, or start or 500m for all that begin so (default: all but {', '.join(ON_REQUEST)})"
    add("parts", nargs="*", metavar="PART", help=parts)
    add("--peers", default=",".join(peers), help="some of %(default)s, or none")
    add("--rounds", type=positive, help="timed turns of each contender (default: from 3 to 11, by the part)")
    add("--cores", type=core_list, default=cores[:RANKS], metavar="A,B", help="default: the first two")
    add_pairs("--option", help="an option for shardc, such as dp=2; may be repeated")
    add_pairs("--variant", help="also time shardc with this option, such as no-tuning=epilogue; may be repeated")
    add("--random-weights", action="store_true", help="download no checkpoints")
    add("--shrunk", action="store_true", help="models of one small layer, to try the benchmark itself")
    add("--json", type=Path, default=BUILD / "bench/results.json", help="default: %(default)s")
    add("--chart", type=Path, default=BUILD / "bench/chart.svg", help="default: %(default)s")
    options = parser.parse_args()
    options.peers = [] if options.peers == "none" else list(dict.fromkeys(options.peers.split(",")))
    for given, known in ((options.parts, [*PARTS, "start", "500m"]), (options.peers, peers)):
        for name in set(given) - set(known):
            parser.error(f"{name!r} is not one of {', '.join(known)}")
    wanted = set(options.parts) or set(PARTS) - set(ON_REQUEST)
    groups = tuple(wanted - set(PARTS))
    options.parts = [part for part in PARTS if part in wanted or part.startswith(groups)]
    if len(set(options.cores)) != RANKS or not set(options.cores) <= set(cores):
        parser.error(f"it needs {RANKS} of the cores that it may use, which are {cores}")
    return options


def require_tools(peers: list[str]) -> dict[str, str]:
    """Gives the versions of the peers' packages."""
    packages = {
        next(PACKAGES[start] for start in PACKAGES if peer.startswith(start)) for peer in set(peers) - {"floor"}
    }
    missing = [name for name in (*packages, "matplotlib") if not any(importlib.metadata.distributions(name=name))]
    missing += [str(BUILD / name) for name in ("shardc", "bench-worker", "bench-peak") if not (BUILD / name).exists()]
    missing += ["clang++"] if "compile" in peers and not shutil.which("clang++") else []
    if missing:
        sys.exit(f"error: it needs {', '.join(missing)}; bench/run sets everything up")
    return {name: importlib.metadata.version(name) for name in sorted(packages)}


def main() -> None:
    options = parse_options()
    versions = require_tools(options.peers)
    os.sched_setaffinity(0, options.cores)
    end_workers_on_signals()
    for path in (options.json, options.chart):
        path.parent.mkdir(parents=True, exist_ok=True)
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    setting = {"command": shlex.join(["bench/run", *sys.argv[1:]]), "hardware": f"{RANKS} cores of {processor[0]}"}
    report = Report(setting | {"shardc": shardc("--version").split()[-1]} | versions)
    report.print_setting()
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        comparison, start = Comparison(options, Path(scratch)), time.monotonic()
        for part in options.parts:
            print(f"\n{part}, at {(time.monotonic() - start) / 60:.1f} min:", file=sys.stderr)
            for result in comparison.run(part):
                result.print()
                report.results.append(result)
            report.save(options.json)
    report.print_verdicts()
    print(f"\nThe figures are in {options.json}")
    if any(result.fastest_peer() for result in report.results):
        from chart import draw  # Only now, since a large process is slower to start others.

        draw(report, options.chart)
        print(f"The chart is {options.chart}")


if __name__ == "__main__":
    main()
