"""Runs a trained network, on the scans that it was trained for."""

from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.units import GAMMA_HZ_PER_T
from imrd_device.waterfat.echo_times import in_ms
from imrd_device.waterfat.mdwf.features import CARD_KEY, FORMAT_VERSION, N_ECHOES, NetworkCard, encode, pad_sides
from imrd_device.waterfat.solver import Solution
from imrd_device.waterfat.spectrum import SignalModel

SHIPPED_NETWORK = Path(__file__).with_name("abdomen.onnx")


class Network:
    def __init__(self, path: Path) -> None:
        from imrd_device.core.onnx_session import open_session  # slow to import, and only this method needs it

        try:
            self._session = open_session(path.read_bytes())
            stored = msgspec.json.decode(self._session.get_modelmeta().custom_metadata_map[CARD_KEY])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(
                f"{path} is damaged or not a water-fat network: make one with imrd waterfat-train"
            ) from error
        if (version := stored.get("format_version")) != FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, and this imrd reads {FORMAT_VERSION}: upgrade imrd-device")
        self.card = msgspec.convert(stored, NetworkCard)

    def check_covers(self, model: SignalModel) -> None:
        if not self.card.covers(model):
            raise InputError(
                f"the network knows echo times {in_ms(np.array(self.card.te_s))} at "
                f"{self.card.larmor_hz / GAMMA_HZ_PER_T:.3g} T, with the fat spectrum and temperature of its training; "
                f"this scan starts {in_ms(model.te_s[:N_ECHOES])} at {model.larmor_hz / GAMMA_HZ_PER_T:.3g} T: use the "
                "default method, or train a network with imrd waterfat-train"
            )

    def run(self, echoes: np.ndarray) -> Solution:
        """The maps of the first three echoes, complex (x, y, z, 3)."""
        n_x, n_y, n_z = echoes.shape[:3]
        maps = np.empty((4, n_x, n_y, n_z), np.float32)
        for z in range(n_z):
            channels, units = encode(echoes[:, :, z], np.array(self.card.te_s))
            (outputs,) = self._session.run(None, {self._session.get_inputs()[0].name: pad_sides(channels)[None]})
            maps[..., z] = outputs[0, :, :n_x, :n_y] * units * echoes[:, :, z].any(axis=-1)
        if not np.isfinite(maps).all():
            raise InputError("the network gave values that are not finite: train it again")
        return Solution(*maps)


def load_network(path: Path | None) -> Network:
    """The network in `path`, or the shipped one."""
    path = path or SHIPPED_NETWORK
    return _cached(path.resolve(), path.stat().st_mtime_ns)


@lru_cache(maxsize=2)
def _cached(path: Path, modified_ns: int) -> Network:
    return Network(path)
