"""Decides again from records and signal files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from imrd_device.core.errors import InputError
from imrd_device.decide.decider import Decider, load_decider
from imrd_device.decide.decision import Estimator
from imrd_device.decide.model import find_model
from imrd_device.export.signals import SignalFile, open_signals
from imrd_device.record.content import Summary
from imrd_device.scanner.profile import Scanner, load_scanner
from imrd_device.scanning.average import Average
from imrd_device.scanning.pairing import ProtocolSource, ScannerSource, pair
from imrd_device.scanning.provenance import kept_model
from imrd_device.scanning.result import Result
from imrd_device.sequence.protocol import Protocol, check_field, load_protocol

_MOST_LOADED = 8


@dataclass(frozen=True, eq=False)
class _Setup:
    decider: Decider
    acquisition_hash: str
    n_readouts: int
    n_points: int


class Analyzer:
    """Keeps models loaded from file to file. What is not given comes from each record, else as for a scan."""

    def __init__(
        self,
        protocol: ProtocolSource | None = None,
        scanner: ScannerSource | None = None,
        *,
        estimator: Estimator | None = None,
        model: str | Path | None = None,
    ) -> None:
        self._source = protocol
        self._protocol = load_protocol(protocol) if protocol else None
        self._scanner = load_scanner(scanner) if scanner else None
        self._estimator = estimator
        self._model = Path(model) if model else None
        self._loaded: dict[bytes, _Setup] = {}

    def analyze(self, path: str | Path) -> Iterator[Result]:
        """One result for each scan in the file, a block at a time. Raises InputError for a bad or partial file."""
        file = open_signals(Path(path))
        setup, origin = self._prepare(file)
        indices, n_scans = count(), file.n_points // setup.n_points
        for block in file.blocks(setup.n_readouts, setup.n_points):
            if file.summary:
                # One at a time, as during the scan, so that the result is the same to the last bit.
                decisions = [setup.decider.decide(signal, file.summary.ending.faults) for signal in block]
            else:
                decisions = setup.decider.decide_many(block)
            for decision in decisions:
                yield Result.of(decision, **origin, file=str(path), index=next(indices), n_scans=n_scans)

    def average(self, paths: Sequence[str | Path]) -> Result:
        """One result for the mean of every scan in the files, which must share their protocol and subject."""
        average, kinds = Average(), set()
        for path in paths:
            file = open_signals(Path(path))
            setup, origin = self._prepare(file)
            kinds.add((setup.acquisition_hash, origin["scanner"], file.summary and file.summary.header.subject))
            if len(kinds) > 1:
                raise InputError(
                    f"{path} differs from {paths[0]} in protocol, scanner or subject; average only repeats"
                )
            for block in file.blocks(setup.n_readouts, setup.n_points):
                for signal in block:
                    average.add(signal, file.summary.ending.faults if file.summary else ())
        if not average.n_scans:
            raise InputError("there is nothing to average: give at least one file")
        return Result.of(setup.decider.decide(average.signal, average.faults), **origin, n_averaged=average.n_scans)

    def _prepare(self, file: SignalFile) -> tuple[_Setup, dict[str, str | None]]:
        if file.summary:
            _require_complete(file.path, file.summary, file.n_points)
            header, earlier = file.summary.header, file.summary.ending.decision
            protocol, scanner = self._protocol or header.protocol, self._scanner or header.scanner
            if protocol is None:
                raise InputError(f"{file.path} is a scan of a Pulseq file, which has no model; use imrd export")
            estimator = self._estimator or (earlier.estimator if earlier else "cnn")
            as_recorded = header.model_hash and not self._protocol and kept_model(header.model_hash)
            model = as_recorded if as_recorded and as_recorded.is_file() else find_model(self._source or protocol)
        else:
            source, scanner = pair(self._source, self._scanner)
            protocol, estimator, model = load_protocol(source), self._estimator or "cnn", find_model(source)
        setup = self._load(protocol, scanner, estimator, self._model or model)
        if file.summary and header.protocol and header.acquisition_hash != setup.acquisition_hash:
            raise InputError(
                f"{file.path} was acquired with '{header.sequence}', whose pulses differ from those of "
                f"'{protocol.name}'; leave out --protocol"
            )
        return setup, {"protocol": protocol.name, "scanner": scanner.name, "model_hash": setup.decider.model_hash}

    def _load(self, protocol: Protocol, scanner: Scanner, estimator: Estimator, model: Path | None) -> _Setup:
        # Re-centring gives each record its own frequency, which no decision depends on.
        key = msgspec.json.encode([protocol, replace(scanner, larmor_hz=0), estimator, str(model)])
        if key not in self._loaded:
            check_field(protocol, scanner)
            if len(self._loaded) == _MOST_LOADED:
                self._loaded.clear()
            timeline = protocol.timeline()
            n_points = timeline.readouts.n_points
            decider = load_decider(protocol, scanner, estimator, model)
            self._loaded[key] = _Setup(decider, timeline.acquisition_hash(), len(n_points), int(n_points.sum()))
        return self._loaded[key]


def _require_complete(path: Path, summary: Summary, n_points: int) -> None:
    causes = {
        "interrupted": "its scan was interrupted",
        "failed": "its scan failed",
        "truncated": "it is truncated or damaged, or its scan was killed",
    }
    if cause := causes.get(summary.ending.status):
        raise InputError(
            f"{path} is incomplete: {cause}. A decision needs a whole scan; imrd plot and imrd export give the "
            f"{n_points} points that it holds"
        )


def analyze(
    path: str | Path,
    protocol: ProtocolSource | None = None,
    scanner: ScannerSource | None = None,
    *,
    estimator: Estimator | None = None,
    model: str | Path | None = None,
) -> list[Result]:
    """A result for each scan in a record, an exported file or a signal file. `Analyzer` is for many files."""
    return list(Analyzer(protocol, scanner, estimator=estimator, model=model).analyze(path))
