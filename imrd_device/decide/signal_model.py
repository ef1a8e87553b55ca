"""What the tissues give, in the coefficients of `subspace`.

    coefficients[column] = sum over tissues of amplitude[tissue, column] * curve[tissue, column](u, v)

Amplitudes are complex and in mL. u and v are the logarithms of T1 and T2, in SDs from the tissue's mean. A curve is a
polynomial in them, fitted to the spin engine.
"""

import msgspec
import numpy as np

DEGREE = 4
POWERS = np.array([(i, j) for i in range(DEGREE + 1) for j in range(DEGREE + 1 - i)])
WIDEST_SDS = 4.5
"""The polynomials hold for u and v up to this size."""


def monomials(deviations: np.ndarray) -> np.ndarray:
    """(..., 2) to (..., terms)."""
    powers = np.cumprod(np.stack([np.ones_like(deviations), *[deviations] * DEGREE], axis=-1), axis=-1)
    return powers[..., 0, POWERS[:, 0]] * powers[..., 1, POWERS[:, 1]]


class SignalModel(msgspec.Struct, frozen=True):
    tissues: tuple[str, ...]
    target: int
    polynomials: np.ndarray
    """float32 (columns, tissues, terms, coefficients), for 1 mL."""

    def curves(self, deviations: np.ndarray) -> np.ndarray:
        """Shape (..., columns, tissues, coefficients), for `deviations` of shape (..., tissues, 2)."""
        return (monomials(deviations)[..., None, :, None, :] @ self.polynomials)[..., 0, :]

    def coefficients(self, amplitudes_ml: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Shape (scans, columns, coefficients), for `amplitudes_ml` of shape (scans, tissues, columns)."""
        n_columns, n_tissues, n_terms, _ = self.polynomials.shape
        by_tissue = self.polynomials.transpose(1, 2, 0, 3).reshape(n_tissues, n_terms, -1)
        curves = monomials(deviations).astype(np.float32).swapaxes(0, 1) @ by_tissue
        curves = curves.reshape(n_tissues, len(deviations), n_columns, -1).transpose(1, 2, 3, 0)
        parts = np.ascontiguousarray(amplitudes_ml.swapaxes(1, 2), np.complex64).view(np.float32)
        return (curves @ parts.reshape(*curves.shape[:2], n_tissues, 2)).view(np.complex64)[..., 0]
