"""Chooses one of two field minima in every cell, by sequential tree-reweighted message passing (Kolmogorov 2006)."""

import numpy as np

from imrd_device.core.jit import vector_kernel

_N_SWEEPS = 10


def choose_minima(
    field_hz: np.ndarray, cost: np.ndarray, stiffness: np.ndarray, period_hz: float, slice_weight: float
) -> np.ndarray:
    """True for each cell that takes its second minimum.

    `field_hz` and `cost` are (2, cell), and `stiffness` is (z, y, x). Besides its own cost, each cell pays for the
    squared field step to each neighbour, wrapped into one period, times the smaller of their stiffnesses.
    """
    n_z, n_y, n_x = stiffness.shape
    strides = (1, n_x, n_x * n_y if n_z > 1 else 1)
    weights = np.zeros((3, *stiffness.shape), np.float32)
    weights[0, :, :, :-1] = np.minimum(stiffness[:, :, :-1], stiffness[:, :, 1:])
    weights[1, :, :-1] = np.minimum(stiffness[:, :-1], stiffness[:, 1:])
    weights[2, :-1] = slice_weight * np.minimum(stiffness[:-1], stiffness[1:])
    # Padding lets the last cells have neighbours, joined with no weight.
    padded = np.zeros((3, cost.shape[1] + max(strides)), np.float32)
    padded[:2, : cost.shape[1]], padded[2, : cost.shape[1]] = field_hz / np.float32(period_hz), cost[1] - cost[0]
    belief = padded[2]
    share = np.float32(1 / 3 if n_z > 1 else 1 / 2)
    _pass_messages(padded[:2], weights.reshape(3, -1) * np.float32(period_hz**2), strides, share, belief)
    return belief[: cost.shape[1]] < 0


@vector_kernel
def _wrapped_square(cycles: float) -> float:
    step = cycles - np.rint(cycles)
    return step * step


@vector_kernel
def _pass_messages(
    cycles: np.ndarray, weights: np.ndarray, strides: tuple[int, int, int], share: float, belief: np.ndarray
) -> None:
    """Add to `belief`, a cell's cost of label 1 over label 0, what its neighbours say of it."""
    n_cells, zero = weights.shape[1], np.float32(0)
    # With two labels, an edge is a term in each cell's own label plus one coupling, which clamps its messages.
    coupling = np.empty((n_cells, 3), np.float32)
    for axis in range(3):
        for cell in range(n_cells):
            other, weight = cell + strides[axis], weights[axis, cell]
            e00 = _wrapped_square(cycles[0, cell] - cycles[0, other])
            e01 = _wrapped_square(cycles[0, cell] - cycles[1, other])
            e10 = _wrapped_square(cycles[1, cell] - cycles[0, other])
            e11 = _wrapped_square(cycles[1, cell] - cycles[1, other])
            half = np.float32(0.5) * weight
            coupling[cell, axis] = half * (e01 + e10 - e00 - e11)
            belief[cell] += half * (e10 + e11 - e00 - e01)
            belief[other] += half * (e01 + e11 - e00 - e10)
    forward, backward = np.zeros((n_cells, 3), np.float32), np.zeros((n_cells, 3), np.float32)
    for _ in range(_N_SWEEPS):
        for cell in range(n_cells):
            own = share * belief[cell]
            for axis in range(3):
                bound, pull = coupling[cell, axis], own - backward[cell, axis]
                message = min(max(pull if bound > zero else -pull, -abs(bound)), abs(bound))
                belief[np.uint64(cell + strides[axis])] += message - forward[cell, axis]
                forward[cell, axis] = message
        for cell in range(n_cells - 1, -1, -1):
            change = zero
            for axis in range(2, -1, -1):
                bound = coupling[cell, axis]
                pull = share * belief[np.uint64(cell + strides[axis])] - forward[cell, axis]
                message = min(max(pull if bound > zero else -pull, -abs(bound)), abs(bound))
                change += message - backward[cell, axis]
                backward[cell, axis] = message
            belief[cell] += change
