"""Draws the results of bench/compare.py: a panel for each workload, with a bar for each contender's time."""

import argparse
import statistics
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Report, Result, load_report
from workloads import WORKLOADS

COLOURS = {"shardc": "#1f6feb", "peer": "#9aa4af", "floor": "#d8dee4"}
INK, FAINT_INK = "#1f2328", "#59636e"
CHARTED = (*WORKLOADS, "start-step-cold", "start-step-warm")
COLUMNS = 2
TITLE_LEFT = -0.62  # in widths of a panel
# A longer bar is cut off, so that it does not flatten the others.
LONGEST_OVER_FASTEST_PEER = 2.5


def time_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{0 if seconds >= 0.1 else 1}f} ms"


def draw_panel(axes: Axes, result: Result, places: int) -> None:
    """A bar is shardc's median time times the row's ratio, so that it shows what the same rounds measured."""
    fastest, own = result.fastest_peer(), statistics.median(result.rows[0].seconds)
    assert fastest
    rows = [row for row in result.rows if row.role in COLOURS]
    longest = min(max(row.ratio for row in rows if row.ratios), max(1, LONGEST_OVER_FASTEST_PEER * fastest.ratio))
    for place, row in enumerate(rows):
        length = min(row.ratio, longest) if row.ratios else longest
        is_cut = not row.ratios or row.ratio > longest
        axes.barh(place, length, 0.72, color=COLOURS[row.role])
        if is_cut:
            axes.text(0.95 * length, place, "//", color="white", fontsize=11, weight="bold", ha="center", va="center")
        label = time_text(own * row.ratio) if row.ratios else "slower"
        weight = "bold" if row.role == "shardc" else "normal"
        axes.text(length + 0.015 * longest, place, label, va="center", weight=weight)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(xlim=(0, 1.22 * longest), ylim=(places - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(result.title, x=TITLE_LEFT, pad=17, ha="left", fontsize=10, weight="bold")
    summary = f"shardc is {fastest.ratio:.2f}x as fast as the fastest peer"
    axes.annotate(summary, (TITLE_LEFT, 1), (0, 5), "axes fraction", "offset points", color=FAINT_INK)


def draw(report: Report, path: Path) -> None:
    raced = [result for result in report.results if result.fastest_peer()]
    results = [result for result in raced if result.name in CHARTED] or raced
    lines = -(-len(results) // COLUMNS)
    places = max(len(result.rows) for result in results)
    panel_inches, gap_inches, foot_inches = 0.185 * places, 0.62, 0.45
    height = lines * (panel_inches + gap_inches) + foot_inches
    style = {"font.size": 8.5, "text.color": INK, "ytick.labelcolor": INK, "svg.hashsalt": "shardc"}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(9.6, height), facecolor="white")
        margins = {"left": 0.195, "right": 0.99, "top": 1 - gap_inches / height, "bottom": foot_inches / height}
        grid = figure.add_gridspec(lines, COLUMNS, wspace=0.68, hspace=gap_inches / panel_inches, **margins)
        for place, result in enumerate(results):
            draw_panel(figure.add_subplot(grid[place]), result, places)
        versions = [f"{name} {value}" for name, value in report.setting.items() if name not in ("command", "hardware")]
        footer = f"Shorter is better. On {report.setting['hardware']}; {', '.join(versions)}."
        figure.text(0.011, 0.15 / height, footer, color=FAINT_INK, parse_math=False)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("reports", type=Path, nargs="+", metavar="JSON", help="a later one's results replace earlier")
    parser.add_argument("-o", type=Path, required=True, metavar="FILE", help="an .svg or .png")
    options = parser.parse_args()
    try:
        reports = [load_report(path) for path in options.reports]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"that is not the JSON of bench/compare.py: {error}")
    results = {result.name: result for report in reports for result in report.results if result.fastest_peer()}
    if not results:
        parser.error("no result has a peer")
    draw(Report(reports[-1].setting, list(results.values())), options.o)


if __name__ == "__main__":
    main()
