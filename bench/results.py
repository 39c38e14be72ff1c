"""What a benchmark found, as it is printed and saved."""

import json
import os
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from turns import WARM_UP_ROUNDS, Worker


@dataclass
class Row:
    name: str
    role: str  # shardc, peer, variant (shardc with other settings) or floor
    seconds: list[float] = field(default_factory=list)
    ratios: list[float] = field(default_factory=list)  # each round's time over shardc's in that round
    peak_bytes: int = 0
    result: float | None = None  # the first loss, or the checksum of the tokens
    note: str = ""

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def add_rounds(self, seconds: list[float], own_seconds: list[float]) -> None:
        self.seconds += seconds
        self.ratios += [theirs / ours for theirs, ours in zip(seconds, own_seconds, strict=True)]

    def add_worker(self, worker: Worker, own: Worker) -> None:
        """The worker may have left before the last round."""
        self.add_rounds(worker.seconds[WARM_UP_ROUNDS:], own.seconds[WARM_UP_ROUNDS : len(worker.seconds)])
        self.peak_bytes, self.result = max(self.peak_bytes, worker.peak_bytes()), worker.results[0]


@dataclass
class Verdict:
    subject: str
    value: float
    target: float
    unit: str = "x"
    is_limit: bool = False  # the target is the most, not the least

    def __str__(self) -> str:
        is_met = self.value <= self.target if self.is_limit else self.value >= self.target
        target = f"at {'most' if self.is_limit else 'least'} {self.target:.3g}{self.unit}"
        return f"{self.subject}: {self.value:.3f}{self.unit}; the target is {target}: {'met' if is_met else 'MISSED'}"


@dataclass
class Result:
    name: str
    title: str
    rows: list[Row]  # shardc's is the first
    verdicts: list[Verdict] = field(default_factory=list)

    def fastest_peer(self) -> Row | None:
        peers = [row for row in self.rows if row.role == "peer" and row.ratios]
        return min(peers, key=lambda row: row.ratio, default=None)

    def print(self) -> None:
        width = max(len(row.name) for row in self.rows)
        print(f"\n{self.title}")
        print(f"{'':{width}}{'median ms':>11}{'least':>10}{'most':>10}{'peak GB':>9}{'result':>12}  shardc's speed")
        for row in self.rows:
            cells = ""
            if row.seconds:
                times = (statistics.median(row.seconds), min(row.seconds), max(row.seconds))
                cells = " " + "".join(f"{1e3 * seconds:10.2f}" for seconds in times)
                cells += f"{row.peak_bytes / 1e9:9.2f}" if row.peak_bytes else " " * 9
                cells += " " * 12 if row.result is None else f"{row.result:12.8g}"
            if row.ratios and row is not self.rows[0]:
                cells += f"  {row.ratio:.2f}x ({min(row.ratios):.2f} to {max(row.ratios):.2f})"
            print(f"{row.name:{width}}{cells}  {row.note}".rstrip())
        for verdict in self.verdicts:
            print(f"  {verdict}")
        print(end="", flush=True)


@dataclass
class Report:
    setting: dict[str, str]  # the command, the hardware and the versions
    results: list[Result] = field(default_factory=list)

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.{os.getpid()}")
        with draft.open("w") as file:
            print(json.dumps(asdict(self), indent=1), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)

    def print_setting(self) -> None:
        print(", ".join(f"{key}: {value}" for key, value in self.setting.items()), flush=True)

    def print_verdicts(self) -> None:
        print("\nTargets")
        for result in self.results:
            for verdict in result.verdicts:
                print(f"  {result.name}, {verdict}")


def load_report(path: Path) -> Report:
    saved = json.loads(path.read_text())
    report = Report(saved["setting"])
    for result in saved["results"]:
        rows, verdicts = [Row(**row) for row in result["rows"]], [Verdict(**one) for one in result["verdicts"]]
        report.results.append(Result(result["name"], result["title"], rows, verdicts))
    return report
