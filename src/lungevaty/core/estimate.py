"""A number that was estimated from a cohort."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. A value that is undefined is None, and `note` says why."""

    value: float | None
    low: float | None
    high: float | None
    scans: int
    events: int  # scans followed by a cancer within the horizon
    note: str = ""

    def text(self, digits: int = 3) -> str:
        if self.value is None:
            return "undefined"
        interval = "" if self.low is None else f" [{self.low:.{digits}f}, {self.high:.{digits}f}]"
        return f"{self.value:.{digits}f}{interval}"
