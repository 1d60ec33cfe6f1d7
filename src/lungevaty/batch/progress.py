"""What a batch tells the user while it runs, and when it ends."""

import sys
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from lungevaty.batch.pipeline import Results
from lungevaty.core.prediction import Refusal

LOG_INTERVAL_S = 30.0


@dataclass(frozen=True)
class Summary:
    """Every scan of a batch is either done or refused."""

    done: int
    refusals: tuple[Refusal, ...]
    skipped: int  # how many of both an earlier run had finished

    def describe(self, verb: str) -> str:
        """Return the totals, then a count for each reason."""
        earlier = f" ({self.skipped} from an earlier run)" if self.skipped else ""
        counts = Counter(refusal.reason for refusal in self.refusals).most_common()
        totals = f"{self.done} {verb}, {len(self.refusals)} refused{earlier}"
        return "\n".join([totals, *(f"{count:>7}  {reason}" for reason, count in counts)])


def with_progress(results: Results, total: int) -> Results:
    """Pass results through. A terminal gets one line that is kept up to date, and a log a line now and then."""
    on_terminal = sys.stderr.isatty()
    start = logged = time.monotonic()
    refused = 0

    def show(line: str) -> None:
        print(f"\r{line}\x1b[K" if on_terminal else line, end="" if on_terminal else "\n", file=sys.stderr, flush=True)

    try:
        if total:
            show(f"0/{total} scans")
        for count, (task, result) in enumerate(results, start=1):
            yield task, result
            refused += isinstance(result, Refusal)
            now = time.monotonic()
            if count < total and (on_terminal or count == 1 or now - logged > LOG_INTERVAL_S):
                left = timedelta(seconds=round((now - start) / count * (total - count)))
                show(f"{count}/{total} scans, {refused} refused, about {left} left")
                logged = now
    finally:
        if on_terminal:
            show("")
