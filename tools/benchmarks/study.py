"""How fast cohorts are simulated, noise included, and how the estimators' speeds compare."""

import tracemalloc
from collections import deque
from collections.abc import Iterator
from functools import partial

from imrd_device.cohorts.anatomy import Anatomy
from imrd_device.cohorts.simulate import Cohort
from imrd_device.decide.decider import load_decider
from imrd_device.scanner.profile import load_scanner
from imrd_device.sequence.protocol import load_protocol
from tools.benchmarks.timing import SHARED_DATA, Row, best_of

_BRAINS = SHARED_DATA / "anatomy" / "brainweb_05mm"


def _simulate(cohort: Cohort, n: int) -> None:
    deque((batch.noisy() for batch in cohort.batches(n)), maxlen=0)


def measure() -> Iterator[Row]:
    anatomy, ideal = Anatomy([_BRAINS] if _BRAINS.is_dir() else []).split()[1], load_scanner("ideal")
    for name, sizes in (("gradientless", (200, 2000, 20_000)), ("single-spoke", (50, 500, 5000))):
        cohort = Cohort(load_protocol(name).timeline(), ideal, anatomy)
        _simulate(cohort, 200)
        for n in sizes:
            seconds = best_of(partial(_simulate, cohort, n), 2)
            tracemalloc.start()
            _simulate(cohort, n)
            peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            yield Row(
                f"Simulate a {name} cohort", f"{n} slices", seconds, peak_mb=peak_mb, note=f"{n / seconds:.0f} a second"
            )
    protocol = load_protocol("gradientless")
    signals = Cohort(protocol.timeline(), ideal, anatomy).batch(0, 10).noisy()
    fit, de = load_decider(protocol, ideal, "fit"), load_decider(protocol, ideal, "de")
    fit_s, de_s = (best_of(partial(decider.decide_many, signals), 2) for decider in (fit, de))
    yield Row("Decide with fit", f"{len(signals)} scans", fit_s, "the paper's differential evolution", de_s)
