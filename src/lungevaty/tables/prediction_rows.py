"""The rows of predictions.csv."""

import math
from dataclasses import asdict, fields
from typing import Any

from lungevaty.core.file_names import valid_utf8
from lungevaty.core.outcome import YEARS
from lungevaty.core.prediction import Prediction, Provenance, Refusal
from lungevaty.core.scan import Scan

Row = dict[str, Any]

SCORES = [f"score_{year}" for year in range(1, YEARS + 1)]
RISKS = [f"risk_{year}" for year in range(1, YEARS + 1)]
CLINICAL_TEXT = "clinical_text"  # what a network that reads text was told
RISK_INPUTS = "risk_inputs"  # after the risks of an adapted model
PROVENANCE = [field.name for field in fields(Provenance)]
COLUMNS = [
    *("scan_id", "patient_id", "source", "series_uid", "status", "reason", "message", "warnings"),
    *SCORES,
    *RISKS,
    *PROVENANCE,
]


def result_row(result: Prediction | Refusal) -> Row:
    """Return the cells that a result fills, as plain JSON values."""
    row = scan_cells(result.scan)
    if isinstance(result, Refusal):
        return row | {"status": "refused", "reason": result.reason.value, "message": valid_utf8(result.message)}
    row |= {"status": "scored", "message": valid_utf8(result.message), "warnings": ";".join(result.warnings)}
    row |= zip(SCORES, map(_cell, result.scores), strict=True)
    if result.risks:
        row |= zip(RISKS, map(_cell, result.risks), strict=True)
    return row | asdict(result.provenance) | dict(result.columns)


def scan_cells(scan: Scan) -> Row:
    source = valid_utf8(str(scan.path or ""))
    return {"scan_id": scan.scan_id, "patient_id": scan.patient_id, "source": source, "series_uid": scan.series_uid}


def label_cells(scan: Scan) -> Row:
    """Return the split, outcome and tumour site as a manifest spells them, with "" for what is not known."""
    outcome = scan.outcome
    return {
        "split": scan.split,
        "event": str(int(outcome.event)) if outcome else "",
        "days": f"{outcome.days:.10g}" if outcome else "",
        "died": "1" if outcome and outcome.died else "",
        "lobe": scan.lobe.name.lower() if scan.lobe else "",
        "side": scan.side.name.lower() if scan.side else "",
    }


def _cell(value: float) -> float | None:
    """Keep the digits that float32 has. A year for which calibration had too little follow-up is empty."""
    return None if math.isnan(value) else float(f"{value:.7g}")
