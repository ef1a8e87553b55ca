"""Prints the water-fat accuracy figures: python -m tools.waterfat_accuracy [UNET.onnx]"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.io import loadmat

from imrd_device.waterfat import EchoImages, Options, agreement, read_scan, separate
from imrd_device.waterfat.maps import LOW_CONFIDENCE
from imrd_device.waterfat.phantoms import PAPER_TE_S, random_abdomen, vials
from imrd_device.waterfat.spectrum import SignalModel
from tools.benchmarks.waterfat import CHALLENGE_CASES


def challenge_scores(path: Path, options: Options) -> Iterator[tuple[str, float]]:
    """The share of voxels within 0.1 of the reference, for the case as given, mirrored, and under field ramps."""
    scan, stored = read_scan(path), loadmat(path)["imDataParams"][0, 0]

    def score(images: np.ndarray, axes: tuple[int, ...] = ()) -> float:
        maps = separate(replace(scan, images=np.flip(images, axes)), options)
        fraction = np.flip(maps.fat / (maps.water + maps.fat + 1e-30), axes)
        return 100 * float(np.mean(np.abs(fraction - stored["ref"])[stored["eval_mask"] > 0] < 0.1))

    yield "as given", score(scan.images)
    if options.method != "default":
        return
    for axes in ((0,), (1,), (0, 1, 2)):
        yield f"mirrored {axes}", score(scan.images, axes)
    x, y, _ = np.meshgrid(*(np.linspace(-1, 1, n) for n in scan.images.shape[:3]), indexing="ij")
    for name, field_hz in (("ramp", 90 + 300 * x - 200 * y), ("steep ramp", 1500 * y), ("bowl", 250 * (x * x + y * y))):
        yield name, score(scan.images * np.exp(2j * np.pi * np.multiply.outer(field_hz, scan.te_s))[:, :, :, None])


def vial_error_points(te_s: np.ndarray, field_t: float, bath: bool) -> float:
    """The worst regional error over 0 to 100 % fat and R2* to 400 /s, at SNR 60."""
    phantom = vials([0, 2, 5, 10, 20, 30, 40, 50, 60, 80, 100], [30, 100, 200, 300, 400], bath=bath)
    images = phantom.echoes(np.random.default_rng(1), 60, SignalModel.of(te_s, field_t))
    error = separate(EchoImages(images, te_s, field_t, "as-stored")).pdff[..., 0] - 100 * phantom.fat
    return float(np.abs(ndimage.mean(error, phantom.regions, 1 + np.arange(phantom.regions.max()))).max())


def liver_agreement(networks: list[Path], n_livers: int = 100) -> Iterator[str]:
    """Three echoes against a separate six-echo scan, in two circles of about 2 cm2 in each held-out liver."""
    rng, means, swapped, trusted = np.random.default_rng(2023), defaultdict(list), defaultdict(list), defaultdict(list)
    for _ in range(n_livers):
        phantom, snr = random_abdomen(rng), rng.uniform(30, 80)
        three = EchoImages(phantom.echoes(rng, snr)[..., :3], PAPER_TE_S[:3], 1.5, "as-stored")
        results = {
            "six echoes": separate(EchoImages(phantom.echoes(rng, snr), PAPER_TE_S, 1.5, "as-stored")),
            "three echoes": separate(three),
            "MDWF-Net": separate(three, Options(method="mdwf")),
        }
        results["three echoes, from MDWF-Net's field"] = separate(three, field_prior_hz=results["MDWF-Net"].field)
        results |= {path.stem: separate(three, Options(method="mdwf", model=path)) for path in networks}
        density = phantom.water + phantom.fat
        pdff = {name: maps.pdff[..., 0] for name, maps in results.items()} | {
            "truth": 100 * phantom.fat / (density + 1e-30)
        }
        x, y = np.indices(density.shape)
        centres = rng.choice(np.argwhere(ndimage.distance_transform_edt(phantom.regions) > 4), 2)
        circles = [np.hypot(x - i, y - j) <= 4 for i, j in centres]
        for name, maps in results.items():
            trusted[name] += [maps.confidence[circle].min() >= LOW_CONFIDENCE for circle in circles]
        for name, values in pdff.items():
            means[name] += [values[circle].mean() for circle in circles]
            swapped[name].append(np.mean(np.abs(values - pdff["truth"])[density > 0.3] > 50))
    for name in results:
        reference = "truth" if name == "six echoes" else "six echoes"
        fit = agreement(np.array(means[reference]), np.array(means[name]))
        unflagged = agreement(*np.array([means[reference], means[name]])[:, trusted[name]])
        yield (
            f"{name} against {reference}: bias {fit.bias:.2f}, limits {fit.limits[0]:.2f} to {fit.limits[1]:.2f}, "
            f"slope {fit.slope:.3f}, R2 {fit.r_squared:.3f}, swapped voxels {np.mean(swapped[name]):.4%}; "
            f"{unflagged.n_regions} unflagged circles: limits {unflagged.limits[0]:.2f} to {unflagged.limits[1]:.2f}"
        )


def main() -> None:
    for options in (Options(), Options(method="graphcut")):
        for row in zip(*(challenge_scores(path, options) for path in CHALLENGE_CASES), strict=True):
            scores = [score for _, score in row]
            print(f"ISMRM, {options.method}, {row[0][0]}: {np.round(scores, 2)}, mean {np.mean(scores):.2f}")
    for field_t, te_s in ((1.5, PAPER_TE_S), (3.0, 1.1e-3 + 0.95e-3 * np.arange(6))):
        for n_echoes in (6, 3):
            errors = [vial_error_points(te_s[:n_echoes], field_t, bath) for bath in (False, True)]
            print(
                f"vials, {field_t} T, {n_echoes} echoes: worst error {errors[0]:.2f} in air, {errors[1]:.2f} in water"
            )
    print(*liver_agreement([Path(path) for path in sys.argv[1:]]), sep="\n")


if __name__ == "__main__":
    main()
