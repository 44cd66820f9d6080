"""A row of bar charts, as an SVG file."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

Panel = Mapping[str, Mapping[str, float]]  # Case, then series.
_COLOURS = ("#2a6fb0", "#e08a2e")


def bar_panels(path: Path, unit: str, panels: Mapping[str, Panel]) -> None:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    widths = [len(cases) + 0.5 for cases in panels.values()]
    row = figure.subplots(1, len(panels), width_ratios=widths)
    for axes, (title, cases) in zip(row, panels.items(), strict=True):
        series = list(next(iter(cases.values())))
        for position, name in enumerate(series):
            places = np.arange(len(cases)) + 0.4 * (position - (len(series) - 1) / 2)
            heights = [case[name] for case in cases.values()]
            bars = axes.bar(places, heights, 0.38, label=name, color=_COLOURS[position])
            axes.bar_label(bars, fmt="{:.1f}", fontsize=8)
        axes.set_xticks(range(len(cases)), [case.replace(", ", ",\n") for case in cases])
        axes.set_title(title, fontsize=11)
        axes.margins(y=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel(unit)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bodl"}):
        figure.savefig(path, metadata={"Date": None})
