"""Chooses a field minimum in every cell, by sequential tree-reweighted message passing (Kolmogorov 2006)."""

import numpy as np

from imrd_device.core.jit import vector_kernel
from imrd_device.waterfat.candidates import lowest

_N_SWEEPS = 6


def choose_minima(
    field_hz: np.ndarray,
    cost: np.ndarray,
    stiffness: np.ndarray,
    period_hz: float,
    slice_weight: float,
    jumps_hz: list[float],
) -> np.ndarray:
    """The index of the minimum that each cell takes.

    `field_hz` and `cost` are (minimum, cell), and `stiffness` is (z, y, x). Besides its own cost, each cell pays for
    the squared field step to each neighbour, wrapped into one period, times the smaller of their stiffnesses.
    `jumps_hz` are the steps that usually lie between minima.
    """
    n_z, n_y, n_x = stiffness.shape
    strides = (1, n_x, n_x * n_y if n_z > 1 else 1)
    weights = np.zeros((3, *stiffness.shape), np.float32)
    weights[0, :, :, :-1] = np.minimum(stiffness[:, :, :-1], stiffness[:, :, 1:])
    weights[1, :, :-1] = np.minimum(stiffness[:, :-1], stiffness[:, 1:])
    weights[2, :-1] = slice_weight * np.minimum(stiffness[:-1], stiffness[1:])
    weights *= period_hz**2
    n_minima, n_cells = cost.shape
    cells, share = np.arange(n_cells), np.float32(1 / 3 if n_z > 1 else 1 / 2)

    def fuse(held: np.ndarray, rival: np.ndarray) -> np.ndarray:
        """The best mixture of two choices."""
        both = np.array([held, rival]) * n_cells + cells
        # Padding lets the last cells have neighbours, joined with no weight.
        padded = np.zeros((3, n_cells + max(strides)), np.float32)
        padded[:2, :n_cells], padded[2, :n_cells] = field_hz.take(both) / period_hz, np.diff(cost.take(both), axis=0)[0]
        _pass_messages(padded[:2], weights.reshape(3, -1), strides, share, padded[2])
        return np.where(padded[2, :n_cells] < 0, rival, held)

    choice = np.zeros(n_cells, int)
    for rank in range(1, n_minima):
        choice = fuse(choice, np.full(n_cells, rank))
    # Two minima are now settled. With more, a region moves only if all its cells are offered the same jump.
    for jump_hz in np.outer([1, -1, 1, -1], jumps_hz).ravel() if n_minima > 2 else ():
        choice = fuse(choice, lowest(np.abs(field_hz - field_hz[choice, cells] - jump_hz)))
    return choice


@vector_kernel
def _wrapped_square(cycles: float) -> float:
    step = cycles - np.rint(cycles)
    return step * step


@vector_kernel
def _pass_messages(
    cycles: np.ndarray, weights: np.ndarray, strides: tuple[int, int, int], share: np.float32, belief: np.ndarray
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
