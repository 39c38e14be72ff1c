"""Each kernel's share of a device's peak, from a trace of shardc."""

import json
from dataclasses import dataclass
from pathlib import Path

from results import Verdict
from workloads import COPY_SHARE_TARGET

# A kernel with less of the time is bound by its launch, or does not matter.
NOTABLE_TIME_SHARE = 0.01


@dataclass(frozen=True)
class Peak:
    flops: float
    bandwidth: float  # of a copy, whose reads and writes both count


@dataclass
class Kernel:
    name: str
    site: str = ""
    calls: int = 0
    seconds: float = 0
    flops: float = 0
    bytes: float = 0

    def is_memory_bound(self, peak: Peak) -> bool:
        return self.bytes / peak.bandwidth >= self.flops / peak.flops

    def share(self, peak: Peak) -> float:
        """The least time that its flops or its bytes allow, over its time."""
        return max(self.flops / peak.flops, self.bytes / peak.bandwidth) / self.seconds


def read_kernels(trace: Path) -> list[Kernel]:
    """One for each name and source line, the slowest first. The first execution is cold, and does not count."""
    kernels: dict[tuple[str, str], Kernel] = {}
    for event in json.loads(trace.read_text())["traceEvents"]:
        if event["ph"] == "X" and event["args"]["run"] > 0:
            name, site = event["name"], Path(event["args"]["site"]).name
            kernel = kernels.setdefault((name, site), Kernel(name, site))
            kernel.calls += 1
            kernel.seconds += event["dur"] / 1e6
            kernel.flops += event["args"]["flops"]
            kernel.bytes += event["args"]["bytes"]
    return sorted((kernel for kernel in kernels.values() if kernel.seconds > 0), key=lambda kernel: -kernel.seconds)


def print_kernels(kernels: list[Kernel], peak: Peak) -> None:
    total, width = sum(kernel.seconds for kernel in kernels), max(len(kernel.name) for kernel in kernels)
    print(f"{'kernel':{width}}{'calls':>7}{'us a call':>11}{'of time':>9}{'rate':>19}{'of peak':>9}  source")
    for kernel in kernels:
        work, unit = (kernel.bytes, "GB/s   ") if kernel.is_memory_bound(peak) else (kernel.flops, "GFLOP/s")
        times = f"{kernel.calls:7}{1e6 * kernel.seconds / kernel.calls:11.1f}{kernel.seconds / total:9.1%}"
        rates = f"{work / kernel.seconds / 1e9:11.1f} {unit} {kernel.share(peak):8.1%}"
        print(f"{kernel.name:{width}}{times}{rates}  {kernel.site}".rstrip())


def copy_verdicts(kernels: list[Kernel], peak: Peak) -> list[Verdict]:
    """For the kernels without products: all together, and the worst of those that matter."""
    total, plain = sum(kernel.seconds for kernel in kernels), [kernel for kernel in kernels if not kernel.flops]
    together = Kernel("all together", seconds=sum(one.seconds for one in plain), bytes=sum(one.bytes for one in plain))
    notable = [kernel for kernel in plain if kernel.seconds >= NOTABLE_TIME_SHARE * total]
    judged = [together, *sorted(notable, key=lambda kernel: kernel.share(peak))[:1]]
    subjects = ["memory-bound kernels together", f"the slowest of them ({judged[-1].name})"]
    return [
        Verdict(f"{subject}, against a copy", 100 * kernel.share(peak), 100 * COPY_SHARE_TARGET, "%")
        for subject, kernel in zip(subjects, judged, strict=False)
    ]
