"""Pictures of a result, and of the agreement between two."""

import numpy as np
from matplotlib.figure import Figure

from imrd_device.waterfat.agreement import agreement
from imrd_device.waterfat.maps import Maps

_MAX_SLICES = 3


def draw_maps(maps: Maps, affine_mm: np.ndarray | None) -> Figure:
    """Every map of up to three slices, first axis across. The background is blanked in the quantitative maps."""
    n_slices = maps.pdff.shape[2]
    n_rows = min(n_slices, _MAX_SLICES)
    shown = ((np.arange(n_rows) + 0.5) * n_slices / n_rows).astype(int)
    water, fat = maps.water[..., shown], maps.fat[..., shown]
    tissue = maps.tissue[..., shown]

    def percentile(values: np.ndarray, share: float) -> float:
        return float(np.percentile(values[tissue], share)) if tissue.any() else 1.0

    r2star, field, bright = maps.r2star[..., shown], maps.field[..., shown], percentile(water + fat, 97)
    panels = [
        ("Water", water, "gray", 0, bright),
        ("Fat", fat, "gray", 0, bright),
        ("PDFF (%)", maps.pdff[..., shown], "viridis", 0, 100),
        ("R2* (1/s)", r2star, "magma", 0, max(100, percentile(r2star, 95))),
        ("Field (Hz)", field, "coolwarm", percentile(field, 1), percentile(field, 99)),
        ("Swap confidence", maps.confidence[..., shown], "cividis", 0, 1),
    ]
    x_mm, y_mm = (1, 1) if affine_mm is None else np.linalg.vector_norm(affine_mm[:3, :2], axis=0)
    row_in = float(np.clip(2.6 * y_mm * water.shape[1] / (x_mm * water.shape[0]), 1, 5))
    height_in = n_rows * row_in + 0.9
    figure = Figure((16, height_in), dpi=100)
    rows = figure.subplots(
        n_rows + 1,
        len(panels),
        height_ratios=[row_in] * n_rows + [0.12],
        gridspec_kw={
            "left": 0.02,
            "right": 0.99,
            "bottom": 0.35 / height_in,
            "top": 1 - 0.35 / height_in,
            "hspace": 0.04,
            "wspace": 0.1,
        },
    )
    for column, (title, values, colours, low, high) in zip(rows.T, panels, strict=True):
        column[0].set_title(title)
        for row, axes in enumerate(column[:-1]):
            visible = np.ma.masked_array(values[..., row], ~tissue[..., row] & (colours != "gray"))
            image = axes.imshow(visible.T, colours, vmin=low, vmax=high, aspect=y_mm / x_mm, interpolation="nearest")
            axes.set(xticks=[], yticks=[], facecolor="black", ylabel=f"slice {shown[row]}" if title == "Water" else "")
        figure.colorbar(image, column[-1], orientation="horizontal")
    return figure


def draw_agreement(reference: np.ndarray, other: np.ndarray) -> Figure:
    """The regression and the Bland-Altman plot of paired PDFF values."""
    result, figure = agreement(reference, other), Figure((10, 4.5), layout="constrained")
    regression, differences = figure.subplots(1, 2)
    regression.plot(reference, other, ".")
    regression.axline((0, 0), slope=1, color="gray", linestyle=":")
    regression.axline((0, result.intercept), slope=result.slope, color="black")
    regression.set(xlabel="Reference PDFF (%)", ylabel="Other PDFF (%)")
    regression.set_title(f"slope {result.slope:.3f}, intercept {result.intercept:.2f}, R² {result.r_squared:.3f}")
    differences.plot((reference + other) / 2, other - reference, ".")
    for level, style in zip((result.bias, *result.limits), ("-", "--", "--"), strict=True):
        differences.axhline(level, color="black", linestyle=style)
    differences.set(xlabel="Mean PDFF (%)", ylabel="Other - reference (points)")
    differences.set_title(f"bias {result.bias:.2f}, limits {result.limits[0]:.2f} to {result.limits[1]:.2f}")
    return figure
