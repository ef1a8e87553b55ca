"""How long jobs report progress without knowing who listens."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the current stage's name and the fraction of it that is done."""


def silent(stage: str, fraction: float) -> None:
    """Progress that goes nowhere."""
