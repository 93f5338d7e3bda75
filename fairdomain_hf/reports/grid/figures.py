"""A grid's figures: disparity from source to target, convergence, and accuracy against fairness."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fairdomain_hf.colours import BLACK, BLUE, GREEN, ORANGE, PURPLE, SKY_BLUE, VERMILION, hex_code
from fairdomain_hf.reports.grid.results import CLASS_MEAN, FORMATS, GridResults, Line
from fairdomain_hf.reports.wording import printable
from fairdomain_hf.scoring.metrics import metric_named
from fairdomain_hf.tasks import task_named

# Markers and dashes serve further rows.
_COLOURS = [hex_code(colour) for colour in (BLACK, BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY_BLUE)]
_MARKERS, _DASHES = "osD^vPX<>ph*", ("-", "--", ":", "-.")
_STYLE: Any = {
    "text.parse_math": False,  # a row's name is the user's text
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # journals refuse matplotlib's usual Type 3 fonts
}


def save_figures(results: GridResults, folder: Path) -> None:
    """Draw each of the grid's figures for which there is something to show."""
    drawings: dict[str, Callable[[GridResults], Figure | None]] = {
        "disparity": disparity_figure,
        "convergence": convergence_figure,
        "tradeoff": tradeoff_figure,
    }
    with rc_context(_STYLE):
        for name in results.figures:
            if figure := drawings[name](results):
                for suffix in FORMATS:
                    figure.savefig(folder / f"{name}.{suffix}", dpi=150)
                    figure.set_layout_engine("none")  # laying out is the slow part, and once is enough


def pareto_front(gains: np.ndarray) -> np.ndarray:
    """Which rows no other row matches in every column and beats in one. Higher is better."""
    others, own = gains[None], gains[:, None]
    beaten = np.all(others >= own, axis=2) & np.any(others > own, axis=2)
    return ~np.any(beaten, axis=1)


class _Scores:
    """The first table's first metric, averaged over classes, for each seed."""

    def __init__(self, results: GridResults) -> None:
        self.metric = metric_named(results.layouts[0].metrics[0])
        self.name = self.metric.title
        scores = results.scores.dropna(subset="value")
        chosen = scores[(scores["metric"] == self.metric.name) & (scores["class_name"] == CLASS_MEAN)]
        grouped = chosen.groupby(["row", "attribute", "domain", "figure"])["value"]
        self._values = {key: values.to_numpy() for key, values in grouped}

    def of(self, line: Line, figure: str, domain: str | None = None) -> np.ndarray:
        return self._values.get((line.row, line.attribute, domain or line.domain, figure), np.array([]))


def disparity_figure(results: GridResults) -> Figure | None:
    """The gap between groups on the source and on the target, for each row that is shown on a target."""
    scores = _Scores(results)
    panels = {
        attribute: lines
        for attribute in results.attributes_of(results.layouts[0])
        if (lines := [line for line in results.lines_of(attribute) if _has_both_gaps(line, scores)])
    }
    if not panels:
        return None
    height = 1.9 + 0.36 * max(map(len, panels.values()))
    figure = _figure(results.titled("disparity on the source and the target"), max(7.5, 4.5 * len(panels)), height)
    for axes, (attribute, lines) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for place, line in enumerate(lines):
            on_source = np.concatenate([scores.of(line, "gap", source) for source in line.sources])
            for offset, gaps, role, colour in (
                (-0.19, on_source, "Source", hex_code(SKY_BLUE)),
                (0.19, scores.of(line, "gap"), "Target", hex_code(ORANGE)),
            ):
                axes.barh(place + offset, gaps.mean(), 0.36, color=colour, label=role)
                axes.plot(gaps, [place + offset] * len(gaps), "k.", markersize=3, label="One seed", clip_on=False)
        targets = Counter(line.row for line in lines)
        names = [line.label if targets[line.row] > 1 else line.row for line in lines]
        axes.set_yticks(range(len(lines)), [printable(name) for name in names])
        axes.invert_yaxis()
        axes.set_xlabel(fill(f"{scores.name} gap between the best and the worst group, {results.by(attribute)}", 36))
    _legend(figure, "outside lower center", columns=3)
    return figure


def _has_both_gaps(line: Line, scores: _Scores) -> bool:
    on_source = any(len(scores.of(line, "gap", source)) for source in line.sources)
    return line.domain not in line.sources and on_source and bool(len(scores.of(line, "gap")))


def convergence_figure(results: GridResults) -> Figure | None:
    """Each row's mean over seeds, in a band from the lowest seed to the highest."""
    task = task_named(metric_named(results.layouts[0].metrics[0]).tasks[0])
    score = metric_named(task.metric).title
    titles = {"loss": "Supervised training loss", "validation": f"{score} on the source's validation rows"}
    quantities = [name for name in titles if results.curves[name].notna().any()]
    if not quantities:
        return None
    height = max(4, 1 + 0.2 * results.curves["label"].nunique())
    figure = _figure(results.titled("convergence"), 3.5 + 4.2 * len(quantities), height)
    for axes, quantity in zip(figure.subplots(1, len(quantities), squeeze=False)[0], quantities, strict=True):
        for index, (label, curve) in enumerate(results.curves.groupby("label", sort=False)):
            by_step = curve.dropna(subset=quantity).groupby("step")[quantity].agg(["mean", "min", "max"])
            dashes, colour = _DASHES[index // len(_COLOURS) % len(_DASHES)], _COLOURS[index % len(_COLOURS)]
            marker = "." if len(by_step) < 3 else ""
            axes.plot(by_step["mean"], dashes, color=colour, marker=marker, linewidth=1.3, label=_entry(label))
            axes.fill_between(by_step.index, by_step["min"], by_step["max"], color=colour, alpha=0.12, linewidth=0)
        axes.set(xlabel="Step", ylabel=titles[quantity])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _legend(figure, "outside right center")
    return figure


def tradeoff_figure(results: GridResults) -> Figure | None:
    """The overall score against RPG, DI and the worst group's score, which shows levelling down."""
    scores = _Scores(results)
    panels = {
        attribute: lines
        for attribute in results.attributes_of(results.layouts[0])
        if (
            lines := _on_commonest_domain([line for line in results.lines_of(attribute) if len(scores.of(line, "rpg"))])
        )
    }
    if not panels:
        return None
    labels = list(dict.fromkeys(line.label for lines in panels.values() for line in lines))
    height = max(0.8 + 3.2 * len(panels), 1.2 + 0.2 * len(labels))
    figure = _figure(results.titled("accuracy against fairness, mean ± deviation over seeds"), 13, height)
    sign = 1 if scores.metric.higher_is_better else -1
    measures = (("rpg", "RPG", -1), ("di", "DI", -1), ("worst", f"Worst group's {scores.name}", sign))
    for panel, (attribute, lines) in zip(figure.subplots(len(panels), 3, squeeze=False), panels.items(), strict=True):
        for axes, (measure, name, direction) in zip(panel, measures, strict=True):
            points = [(scores.of(line, measure), scores.of(line, "overall")) for line in lines]
            _scatter(axes, points, [(labels.index(line.label), line.label) for line in lines], (direction, sign))
            better = "higher" if direction > 0 else "lower"
            axes.set_xlabel(fill(f"{name} {results.by(attribute)} ({better} is better)", 45))
            axes.set_ylabel(scores.name + ("" if lines[0].domain == "all" else f" on {printable(lines[0].domain)}"))
    _legend(figure, "outside right center")
    return figure


def _on_commonest_domain(lines: list[Line]) -> list[Line]:
    """A score on the source would dominate every score on the target, and says nothing of the method."""
    counts = Counter(line.domain for line in lines)
    is_target = {line.domain: line.domain not in line.sources for line in lines}
    chosen = max(counts, key=lambda domain: (counts[domain], is_target[domain]), default=None)
    return [line for line in lines if line.domain == chosen]


def _scatter(
    axes: Axes, points: Sequence[tuple[np.ndarray, ...]], names: list[tuple[int, str]], directions: tuple[int, int]
) -> None:
    means = np.array([[values.mean() for values in point] for point in points])
    for point, (x, y), (index, label) in zip(points, means, names, strict=True):
        colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
        across, up = (pd.Series(values).std() for values in point)
        if len(point[0]) > 1:
            axes.errorbar(x, y, up, across, fmt="none", ecolor=colour, elinewidth=0.7, alpha=0.5)
        axes.plot(x, y, marker, color=colour, label=_entry(label))
    front = means[pareto_front(means * directions)]
    ring: dict[str, Any] = {
        "marker": "o",
        "markersize": 12,
        "markerfacecolor": "none",
        "linestyle": "--",
        "linewidth": 1,
    }
    axes.plot(*front[front[:, 0].argsort()].T, color="grey", label="Pareto front", zorder=1, **ring)
    axes.margins(0.08)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(fill(printable(title), int(width * 11)))
    return figure


def _entry(label: str) -> str:
    """Matplotlib leaves a label that begins with an underscore out of the legend."""
    return (" " if label.startswith("_") else "") + printable(label)


def _legend(figure: Figure, place: Any, columns: int = 1) -> None:
    def entries() -> Iterator[tuple[str, Any]]:
        for axes in figure.axes:
            handles, labels = axes.get_legend_handles_labels()
            yield from zip(labels, handles, strict=True)

    handles = dict(entries())
    figure.legend(handles.values(), list(handles), loc=place, ncols=columns, frameon=False)
