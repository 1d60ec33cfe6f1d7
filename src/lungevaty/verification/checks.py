"""What is compared, and how far apart the two sides may be."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import median


@dataclass(frozen=True)
class Check:
    key: str  # its column in scans.csv
    title: str
    tolerance: float
    meaning: str  # of a failure
    summary: Callable[[Iterable[float]], float] = max


def network_checks(precision: str) -> list[Check]:
    """Return the limits within which the networks match their authors' code on seeded weights."""
    score, embedding, attention = (5e-3, 2e-2, 3e-2) if precision == "bfloat16" else (1e-4, 1e-4, 1e-3)
    meaning = "The fast path departs from plain PyTorch here. Try --precision float32 or --device cpu."
    return [
        Check("plain_score", "Fast path against plain float32: largest score difference", score, meaning),
        Check("plain_embedding", "Fast path against plain float32: embedding, relative L2", embedding, meaning),
        Check("plain_attention", "Fast path against plain float32: attention, total variation", attention, meaning),
    ]


_CROPS_DIFFER = "The two segmenters crop these scans differently. Look at them with `predict --report`."
_NOT_THE_AUTHORS = "These are not the reference's scores. Check the weights, the segmenter and the series."

SEARCH = Check(
    "search_face_mm",
    "lungmask on few slices against every slice: largest shift of a face, in mm",
    2.5,
    "The search misses lung that lungmask finds. Score with masks from `lungevaty segment`, which sees every slice.",
)
CROP_FACE = Check("crop_face_mm", "Built-in crop against lungmask's: largest shift of a face, in mm", 6, _CROPS_DIFFER)
CROP_SCORE = Check("crop_score", "Built-in crop against lungmask's: largest score difference", 0.05, _CROPS_DIFFER)
CROP_REFUSAL = Check("crop_refusal", "Scans that only one of the segmenters refuses", 0, _CROPS_DIFFER, sum)
REFERENCE = Check("reference_score", "Against the reference: largest score difference", 0.05, _NOT_THE_AUTHORS)
REFERENCE_MEDIAN = Check("reference_score", "Against the reference: median difference", 0.01, _NOT_THE_AUTHORS, median)
EXAMPLE = Check("example_score", "The authors' published example: largest score difference", 5e-3, _NOT_THE_AUTHORS)


@dataclass
class Compared:
    """One scan's differences, by the key of each check that could be made on it."""

    differences: dict[str, float] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)  # reason codes, by segmenter

    @property
    def refused(self) -> list[str]:
        """Each reason once, with the segmenters that gave it unless all did."""
        if not self.differences and len(reasons := set(self.refusals.values())) == 1:
            return [*reasons]
        return [f"{reason} with {segmenter}" for segmenter, reason in self.refusals.items()]


@dataclass(frozen=True)
class Finding:
    check: Check
    value: float
    scans: int
    decides: bool = True  # whether it counts towards the verdict

    @property
    def passed(self) -> bool:
        return self.value <= self.check.tolerance

    @property
    def outcome(self) -> str:
        return "ok" if self.passed else "FAIL" if self.decides else "note"


def findings_in(compared: list[Compared], checks: Iterable[Check]) -> list[Finding]:
    found = {
        check: [one.differences[check.key] for one in compared if check.key in one.differences] for check in checks
    }
    return [Finding(check, check.summary(values), len(values)) for check, values in found.items() if values]
