"""Puts a decision into words, the same in the terminal, pictures and the report."""

import os
from pathlib import Path

from imrd_device.decide.decision import Decision
from imrd_device.record.content import Record

RESEARCH_ONLY = "Research use only. Not a diagnosis."


def outcome(record: Record) -> str:
    if (status := record.ending.status) == "complete":
        return headline(record.ending.decision)
    return f"{status.capitalize()} after {len(record.completed_readouts)} of {len(record.readouts)} readouts"


def headline(decision: Decision | None) -> str:
    if decision is None or decision.decision is None:
        return "Recorded, without a decision"
    if decision.decision == "invalid":
        return "Invalid scan: no decision"
    if decision.decision == "lesion":
        return f"{_target(decision).capitalize()} found: {volume(decision)}"
    limit_ml = decision.detection_limit_ml
    return f"No {_target(decision)} found" + (f"; this scan would have found {limit_ml:.2f} mL" if limit_ml else "")


def volume(decision: Decision) -> str:
    interval = " (95 % interval {:.2f} to {:.2f} mL)".format(*decision.interval_ml) if decision.interval_ml else ""
    return f"{decision.volume_ml:.2f} mL{interval}"


def details(decision: Decision) -> dict[str, str]:
    """Whatever else the decision says, by label."""
    lines = {
        "Estimate": volume(decision) if decision.decision == "no-lesion" else None,
        "Probability": None if decision.probability is None else _probability(decision.probability),
        "Whole sample": decision.sample_ml and f"{decision.sample_ml:.1f} mL",
        "SNR": decision.snr and f"{decision.snr:.0f}",
    }
    return {name: text for name, text in lines.items() if text}


def _target(decision: Decision) -> str:
    return one_line(decision.target)


def _probability(value: float) -> str:
    return "above 0.99" if value > 0.99 else "below 0.01" if value < 0.01 else f"{value:.2f}"


def unicode_name(name: str | Path) -> str:
    """A file name or argument that JSON can hold, whatever its bytes and the locale."""
    return os.fsencode(name).decode(errors="replace")


def one_line(text: str) -> str:
    """Text from a file, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
