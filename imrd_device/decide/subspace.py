"""Reduces a scan to the few coefficients that hold all that the tissues can do.

A scan is a table. Each column holds the points that share one spatial encoding: one place in k-space for a spoke, one
time within the echo for an echo train, and everything for a scan without gradients. Along a column only relaxation
changes the signal, and a few real, orthonormal curves describe that.
"""

import msgspec
import numpy as np

from imrd_device.core.jit import vector_kernel


class Subspace(msgspec.Struct, frozen=True):
    index: np.ndarray
    """int32 (columns, rows): where each entry of the table is in the flat signal."""
    weights: np.ndarray
    """float32 (points,): makes the noise the same on every point. Zero leaves a point out."""
    basis: np.ndarray
    """float32 (columns or 1, coefficients, rows)."""
    centre: int
    """The column with the least encoding."""
    n_core: int
    """The leading columns, which hold nearly all of the healthy signal."""
    ml_per_coefficient: np.ndarray
    """(coefficients,): gives the sample's rough volume from the centre column."""

    def project(self, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients (columns, coefficients) of a flat signal, and the weighted points that they leave over."""
        residual = np.multiply(signal, self.weights, dtype=np.complex64)
        coefficients = np.empty((len(self.index), self.basis.shape[1]), np.complex64)
        _project(self.index, self.basis, residual, coefficients)
        return coefficients, residual

    def expand(self, coefficients: np.ndarray) -> np.ndarray:
        """The flat signal that has these coefficients and nothing else."""
        weighted = np.empty(len(self.weights), complex)
        weighted[self.index] = (coefficients[:, None, :] @ self.basis)[:, 0]
        return weighted / np.where(self.weights > 0, self.weights, np.inf)

    def scale(self, coefficients: np.ndarray) -> np.ndarray:
        """The rough volume in mL, times the overall phase. `coefficients` may have leading axes."""
        centre = coefficients[..., self.centre, :].astype(complex)
        turn = np.exp(0.5j * np.angle((centre * centre).sum(axis=-1)))
        signed_ml = ((centre * self.ml_per_coefficient).sum(axis=-1) / turn).real
        return turn * np.where(signed_ml == 0, 1e-20, signed_ml)


@vector_kernel
def _project(index: np.ndarray, basis: np.ndarray, signal: np.ndarray, coefficients: np.ndarray) -> None:
    n_rows = index.shape[1]
    real, imaginary = np.empty(n_rows, np.float32), np.empty(n_rows, np.float32)
    for column in range(len(index)):
        for row in range(n_rows):
            real[row], imaginary[row] = signal[index[column, row]].real, signal[index[column, row]].imag
        # Taking each curve out before the next keeps single precision enough for the weak ones.
        for number in range(basis.shape[1]):
            curve = basis[column % len(basis), number]
            a, b = np.float32(0), np.float32(0)
            for row in range(n_rows):
                a, b = a + curve[row] * real[row], b + curve[row] * imaginary[row]
            for row in range(n_rows):
                real[row] -= a * curve[row]
                imaginary[row] -= b * curve[row]
            coefficients[column, number] = complex(a, b)
        for row in range(n_rows):
            signal[index[column, row]] = complex(real[row], imaginary[row])
