"""Scores estimates against the truth. An invalid scan counts as a wrong decision, and has no volume."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from imrd_device.decide.decision import Decision

N_RESAMPLES = 200


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One value a scan in each array, NaN where an estimator gives none."""

    true_ml: np.ndarray
    volume_ml: np.ndarray
    low_ml: np.ndarray
    high_ml: np.ndarray
    score: np.ndarray
    """Ranks scans for the ROC curve: the probability where there is one, else the volume."""
    call: np.ndarray
    """1 for `lesion`, 0 for `no-lesion`, NaN for `invalid`."""

    @classmethod
    def of(cls, true_ml: Sequence[float] | np.ndarray, decisions: Sequence[Decision]) -> "Outcomes":
        rows = [
            (
                decision.volume_ml,
                *(decision.interval_ml or (None, None)),
                decision.volume_ml if decision.probability is None else decision.probability,
                {"lesion": 1, "no-lesion": 0}.get(decision.decision),
            )
            for decision in decisions
        ]
        return cls(np.array(true_ml, float), *np.array(rows, float).reshape(-1, 5).T)

    def table(self) -> np.ndarray:
        """Shape (fields, scans); `Outcomes(*table)` undoes it."""
        return np.array([getattr(self, field.name) for field in fields(self)])


def score(outcomes: Outcomes) -> dict[str, float]:
    """The metrics, NaN where the scans cannot give one. R2 is that of the fitted line, as in the paper."""
    true_ml, volume_ml, call = outcomes.true_ml, outcomes.volume_ml, outcomes.call
    ill, measured, bounded = true_ml > 0, np.isfinite(volume_ml), np.isfinite(outcomes.low_ml)
    x, y = true_ml[measured] - _mean(true_ml[measured]), volume_ml[measured] - _mean(volume_ml[measured])
    slope = _ratio(x @ y, x @ x)
    outside = (true_ml < outcomes.low_ml) | (true_ml > outcomes.high_ml)
    tpr, fpr = _mean(call[ill] == 1), _mean(call[~ill] != 0)
    false_rate, true_rate = roc_curve(outcomes)
    return {
        "r2": _ratio((x @ y) ** 2, (x @ x) * (y @ y)),
        "intercept_ml": _mean(volume_ml[measured]) - slope * _mean(true_ml[measured]),
        "slope": slope,
        "rmse_ml": _mean((volume_ml - true_ml)[measured] ** 2) ** 0.5,
        "balanced_accuracy": (tpr + 1 - fpr) / 2,
        "roc_auc": float(np.trapezoid(true_rate, false_rate)),
        "tpr": tpr,
        "fpr": fpr,
        "largest_missed_ml": float(true_ml[ill & (call == 0)].max(initial=0)),
        "largest_false_ml": float(volume_ml[~ill & (call == 1)].max(initial=0)) if measured.any() else np.nan,
        "coverage": _mean(~outside[bounded]),
        "invalid": _mean(np.isnan(call)),
        "false_lesion": _mean(call[~ill] == 1),
        "outside_interval": _mean(outside),
    }


def confidence_intervals(outcomes: Outcomes, seed: int = 0) -> dict[str, tuple[float, float]]:
    """Each metric's 95 % interval, by resampling the scans."""
    table, rng = outcomes.table(), np.random.default_rng(seed)
    n = table.shape[1]
    scores = [score(Outcomes(*table[:, rng.integers(n, size=n)])) for _ in range(N_RESAMPLES)]
    intervals = {}
    for name in scores[0]:
        values = [each[name] for each in scores if np.isfinite(each[name])] or [np.nan]
        low, high = np.percentile(values, [2.5, 97.5]).tolist()
        intervals[name] = (low, high)
    return intervals


def roc_curve(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates as the threshold falls. Invalid scans rank as badly as they can."""
    ill = outcomes.true_ml > 0
    if ill.all() or not ill.any():
        return np.array([0.0, 1.0]), np.full(2, np.nan)
    ranks = np.where(np.isnan(outcomes.call), np.where(ill, -np.inf, np.inf), outcomes.score)
    _, level = np.unique(-ranks, return_inverse=True)
    false, true = (np.append(0, np.bincount(level, weights).cumsum()) for weights in (~ill, ill))
    return false / false[-1], true / true[-1]


def _mean(values: np.ndarray) -> float:
    return _ratio(values.sum(), len(values))


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom else np.nan
