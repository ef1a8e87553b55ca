import numpy as np
import pytest
from scipy import ndimage

from imrd_device.waterfat import EchoImages
from imrd_device.waterfat.phantoms import PAPER_TE_S, vials
from imrd_device.waterfat.spectrum import SignalModel


class VialScan:
    """A simulated scan of vials, with its truth."""

    def __init__(self, te_s=PAPER_TE_S, field_t=1.5, snr=60, r2stars=(30, 100), fat=(0, 5, 20, 50, 70, 100), **shape):
        model = shape.pop("model", None) or SignalModel.of(np.array(te_s), field_t)
        self.phantom = vials(fat, r2stars, **{"pitch": 16} | shape)
        self.images = self.phantom.echoes(np.random.default_rng(0), snr, model)
        self.te_s, self.field_t = model.te_s, field_t

    def scan(self, images=None, precession="as-stored", **known):
        return EchoImages(self.images if images is None else images, self.te_s, self.field_t, precession, **known)

    def errors(self, measured, truth):
        """The mean error in each vial."""
        labels = self.phantom.regions
        return ndimage.mean(measured[..., 0] - truth, labels, 1 + np.arange(labels.max()))

    def worst_pdff_error(self, maps):
        return np.abs(self.errors(maps.pdff, 100 * self.phantom.fat)).max()

    def save(self, path):
        np.savez(path, images=self.images, TE=self.te_s, FieldStrength=self.field_t, PrecessionIsClockwise=1)
        return path


@pytest.fixture
def vial_scan():
    return VialScan


@pytest.fixture
def real_scans(shared_data):
    return shared_data / "water-fat"


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("imrd_device.waterfat.outputs.folder.can_draw", lambda: False)
