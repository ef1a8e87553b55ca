"""Draws many records against their dates, for daily quality checks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from imrd_device.decide.decision import Decision
from imrd_device.plots.output import GREY, VERDICT_COLOURS, label, new_figure
from imrd_device.record.content import Summary
from imrd_device.record.wording import one_line

_SETUP_COLOURS = ("#3d9970", "#8e5ea2", "#c0455b", "#1c2530")


def trends_figure(summaries: Sequence[Summary]) -> Figure:
    headers = [summary.header for summary in summaries]
    decisions = [summary.ending.decision or Decision("invalid") for summary in summaries]
    dates = np.array([header.started.astimezone().replace(tzinfo=None) for header in headers], "datetime64[ms]")
    names = [one_line(f"{header.sequence:.24} on {header.scanner.name:.16}") for header in headers]
    commonest = dict(Counter(names).most_common(len(_SETUP_COLOURS) - 1))
    setups = np.array([name if name in commonest else "others" for name in names])
    verdicts = np.array([decision.decision for decision in decisions])
    volume_ml = np.array([decision.volume_ml for decision in decisions], float)
    interval_ml = np.array([decision.interval_ml or (None, None) for decision in decisions], float)

    figure = new_figure(f"Trends over {len(summaries)} records", 8)
    top, *others = figure.subplots(4, sharex=True)
    for verdict in ("lesion", "no-lesion"):
        chosen, colour = verdicts == verdict, VERDICT_COLOURS[verdict]
        top.vlines(dates[chosen], *interval_ml[chosen].T, color=colour, alpha=0.5)
        top.plot(dates[chosen], volume_ml[chosen], "o", markersize=4, color=colour, label=verdict)
    undecided = dates[verdicts == "invalid"]
    on_floor = top.get_xaxis_transform()
    top.plot(undecided, np.full(len(undecided), 0.04), "x", color=GREY, transform=on_floor, label="no valid decision")
    label(top, "Volume (mL)\nand 95 % interval")

    panels = {
        "SNR": [decision.snr for decision in decisions],
        "Whole sample (mL)": [decision.sample_ml for decision in decisions],
        "Frequency (kHz)": [header.scanner.larmor_hz / 1e3 for header in headers],
    }
    for axes, (name, values) in zip(others, panels.items(), strict=True):
        for setup, colour in zip(np.unique(setups), _SETUP_COLOURS, strict=False):
            chosen = setups == setup
            legend = setup if axes is others[0] else None
            axes.plot(dates[chosen], np.array(values, float)[chosen], "o", markersize=4, color=colour, label=legend)
        axes.ticklabel_format(axis="y", useOffset=False)
        label(axes, name)
    locator = AutoDateLocator()
    top.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    return figure
