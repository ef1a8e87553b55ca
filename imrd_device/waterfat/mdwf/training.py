"""Fits a network to examples, and exports it to ONNX."""

import logging
import warnings
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch

from imrd_device.core.atomic import replacing
from imrd_device.core.errors import InputError
from imrd_device.core.progress import Progress, silent
from imrd_device.waterfat.mdwf.features import CARD_KEY, N_ECHOES, SIDE_MULTIPLE, NetworkCard, pad_sides
from imrd_device.waterfat.mdwf.network import WaterFatNet

_CROP_SIDES = (48, 64, 96, 128)  # small crops vary the batch; large ones teach the attention its reach
_BATCH_PIXELS = 32_768
_FREEZE_AT = 0.5


def _random_crop(slice_: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    slice_ = pad_sides(slice_, side) if min(slice_.shape[1:]) < side else slice_
    x, y = (rng.integers(length - side + 1) for length in slice_.shape[1:])
    crop = np.flip(slice_[:, x : x + side, y : y + side], tuple(1 + np.flatnonzero(rng.random(2) < 0.5)))
    return crop.swapaxes(1, 2) if rng.random() < 0.5 else crop


def fit_network(
    examples: list[np.ndarray], width: int, multi_decoder: bool, n_steps: int, seed: int, progress: Progress = silent
) -> WaterFatNet:
    """Minimise the mean absolute error in tissue with Adam and a cosine decay, as the paper does."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = WaterFatNet(N_ECHOES, width, multi_decoder)
    # The paper's rate at the paper's width. Narrow networks take larger steps.
    optimizer = torch.optim.Adam(network.parameters(), 5e-4 * 72 / max(width, 8), fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, n_steps)
    for step in range(n_steps):
        if step == round(_FREEZE_AT * n_steps):
            # Statistics of small batches are noisy, and a network that leans on them is biased in use.
            for layer in network.modules():
                layer.training = not isinstance(layer, torch.nn.BatchNorm2d)
        side = _CROP_SIDES[step % len(_CROP_SIDES)]
        crops = [
            _random_crop(examples[i], side, rng) for i in rng.integers(len(examples), size=_BATCH_PIXELS // side**2)
        ]
        batch = torch.from_numpy(np.array(crops)).float()
        channels, labels, tissue = batch.split([2 * N_ECHOES, 4, 1], dim=1)
        error = (network(channels.contiguous(memory_format=torch.channels_last)) - labels).abs() * tissue
        loss = error.sum() / tissue.sum().clamp(min=1)
        if not loss.isfinite():
            raise InputError(f"training diverged at step {step}: try another --seed")
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        progress("training", (step + 1) / n_steps)
    return network.eval()


def export_network(network: WaterFatNet, card: NetworkCard, path: Path) -> None:
    """Write one self-contained ONNX file that takes slices of any size."""
    sides = {axis: SIDE_MULTIPLE * torch.export.Dim(f"side{axis}", max=256) for axis in (2, 3)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network, (torch.zeros(1, 2 * N_ECHOES, 64, 48),), dynamic_shapes=(sides,), opset_version=18, verbose=False
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the trainer's paths
    onnx.helper.set_model_props(model, {CARD_KEY: msgspec.json.encode(card).decode()})
    with replacing(path) as scratch:
        scratch.write_bytes(model.SerializeToString())
