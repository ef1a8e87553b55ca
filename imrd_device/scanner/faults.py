"""What can go wrong in a scan: each fault's unit, and severities from barely visible to gross."""

from dataclasses import dataclass

# A sample that moves also changes the coil's gain and phase. Both sizes are assumptions.
COUPLING_PER_MM = 0.002
PHASE_RAD_PER_MM = 0.005


@dataclass(frozen=True)
class Severities:
    unit: str
    steps: tuple[float, ...]
    refocused_steps: tuple[float, ...] = ()
    """For echo trains, where they differ."""

    def ladder(self, family: str) -> tuple[float, ...]:
        return (family == "echo-train" and self.refocused_steps) or self.steps


SEVERITIES = {
    "field-spread": Severities("Hz SD added", (0.002, 0.01, 0.1, 1, 10), (300, 600, 1200, 3000)),
    "frequency-error": Severities("Hz", (0.001, 0.01, 0.1, 1, 10), (200, 500, 1000, 3000)),
    "flip-error": Severities("%", (0.02, 0.1, 0.5, 3, 15), (3, 7, 15, 30)),
    "scalp-fat": Severities("% of the sample", (0.1, 0.3, 1, 5, 25), (0.3, 1, 5, 25)),
    "movement": Severities("mm", (0.1, 0.3, 1, 3, 10), (0.3, 1, 3, 10)),
    "interference": Severities("noise SDs", (0.1, 0.3, 1, 10, 100)),
    "spikes": Severities("noise SDs", (3, 10, 30, 100, 1000)),
    "clipping": Severities("% of the peak", (0.5, 2, 5, 20, 50)),
    "slipped-samples": Severities("points", (0.02, 0.25, 1, 7, 52)),
    "missing-samples": Severities("points", (1, 3, 10, 100, 1000)),
    "empty-coil": Severities("% of the sample absent", (50, 90, 99, 100)),
    "low-snr": Severities("times the noise", (1.5, 2.5, 5, 10, 50)),
    "wrong-size": Severities("times larger or smaller", (1.25, 1.6, 2.5, 5, 20)),
}
