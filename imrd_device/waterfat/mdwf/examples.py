"""Training examples: users' scans labelled by the solver, or simulated abdomens with their truth."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imrd_device.core.errors import InputError
from imrd_device.core.progress import Progress, silent
from imrd_device.core.units import GAMMA_HZ_PER_T, MS_PER_S
from imrd_device.waterfat.echo_times import check_echo_times, in_ms
from imrd_device.waterfat.maps import LOW_CONFIDENCE
from imrd_device.waterfat.mdwf.features import N_ECHOES, NetworkCard, encode
from imrd_device.waterfat.options import Options
from imrd_device.waterfat.phantoms import PAPER_TE_S, random_abdomen
from imrd_device.waterfat.preparation import signal_model, with_overrides
from imrd_device.waterfat.readers import read_scan
from imrd_device.waterfat.separation import prepare, separate

Examples = tuple[list[np.ndarray], NetworkCard]
_TISSUE_SHARE = 0.1


def example(echoes: np.ndarray, te_s: np.ndarray, maps: np.ndarray, trusted: np.ndarray | bool = True) -> np.ndarray:
    """Input, label and tissue channels of one slice. `maps` is (4, x, y): water, fat, R2* and field."""
    channels, units = encode(echoes, te_s)
    tissue = (channels[1:2] > _TISSUE_SHARE) & trusted
    return np.concatenate([channels, (maps / units).clip(-100, 100) * tissue, tissue]).astype(np.float16)


def simulated_examples(n_slices: int, options: Options, seed: int, progress: Progress = silent) -> Examples:
    """Abdomens labelled with their truth, at the options' echo times and field or else the paper's."""
    te_s = (np.sort(options.te_ms) / MS_PER_S if options.te_ms else PAPER_TE_S)[:N_ECHOES]
    model = signal_model(te_s, options.field_t or 1.5, options)
    check_echo_times(te_s, model.larmor_hz)
    rng, examples = np.random.default_rng(seed), []
    for index in range(n_slices):
        truth = random_abdomen(rng, int(rng.choice([128, 160, 192])))
        maps = np.array([truth.water, truth.fat, truth.r2star_per_s, truth.field_hz])
        examples.append(example(truth.echoes(rng, rng.uniform(20, 100), model), te_s, maps))
        progress("simulating abdomens", (index + 1) / n_slices)
    return examples, NetworkCard.of(model, f"{n_slices} simulated abdomens")


def labelled_examples(sources: Sequence[Path], options: Options, progress: Progress = silent) -> Examples:
    """The first three echoes of each slice, labelled from all its echoes. Doubtful voxels teach nothing."""
    examples, card = [], None
    for index, source in enumerate(sources):
        try:
            scan = read_scan(source, options)
            maps, prepared = separate(scan, options), prepare(with_overrides(scan, options), options)
        except InputError as error:
            raise InputError(f"{source}: {error}") from error
        model = prepared.screened.model
        card = card or NetworkCard.of(model, f"{len(sources)} scans, labelled by the {options.method} solver")
        if len(model.te_s) <= N_ECHOES or not card.covers(model):
            raise InputError(
                f"{source} has echo times {in_ms(model.te_s)} at {model.larmor_hz / GAMMA_HZ_PER_T:.3g} T: "
                f"every scan needs 4 or more echoes that start {in_ms(np.array(card.te_s))}, "
                f"at {card.larmor_hz / GAMMA_HZ_PER_T:.3g} T"
            )
        # The field that three echoes show is wrapped.
        period_hz = 1 / (model.te_s[1] - model.te_s[0])
        field_hz = maps.field - period_hz * np.rint(maps.field / period_hz)
        labels = np.array([maps.water / prepared.unit, maps.fat / prepared.unit, maps.r2star, field_hz])
        echoes, trusted = prepared.first_echoes(), maps.confidence >= LOW_CONFIDENCE
        examples += [
            example(echoes[:, :, z], model.te_s, labels[..., z], trusted[..., z]) for z in range(echoes.shape[2])
        ]
        progress("labelling scans", (index + 1) / len(sources))
    assert card is not None
    return examples, card
