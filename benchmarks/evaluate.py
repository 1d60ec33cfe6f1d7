"""The whole `evaluate` command, against calling scikit-learn and a C-index routine once per resample.

python benchmarks/evaluate.py [--baseline-resamples 50]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import seconds, time_and_peak_mb
from reference import reference_data
from sklearn.metrics import auc, average_precision_score, precision_recall_curve, roc_auc_score
from sksurv.metrics import concordance_index_censored

from lungevaty.core.outcome import six_year_label

RESAMPLES = 5000


def baseline(predictions: pd.DataFrame, outcomes: pd.DataFrame, resamples: int) -> None:
    """Only the ranking metrics, on everyone: less than the command computes."""
    cancer, year = six_year_label(outcomes["event"], outcomes["days"])
    scores = predictions.filter(like="score_").to_numpy()
    patients = list(outcomes.groupby("patient_id").indices.values())
    random = np.random.default_rng(0)
    for _ in range(resamples):
        rows = np.concatenate([patients[index] for index in random.integers(len(patients), size=len(patients))])
        for index in range(6):
            known = rows[cancer[rows] | (year[rows] >= index)]
            case, score = cancer[known] & (year[known] <= index), scores[known, index]
            roc_auc_score(case, score)
            average_precision_score(case, score)
            auc(*precision_recall_curve(case, score)[1::-1])
        concordance_index_censored(cancer[rows], year[rows], scores[rows, -1])


def enlarged(table: pd.DataFrame, times: int) -> pd.DataFrame:
    """Repeat the patients under new ids, with scores and days moved a little so that the copies do not tie."""
    copies = [
        table.assign(scan_id=table["scan_id"] + f"-{copy}", patient_id=table["patient_id"] + f"-{copy}")
        for copy in range(times)
    ]
    large, random = pd.concat(copies, ignore_index=True), np.random.default_rng(0)
    for column in large.filter(like="score_"):
        large[column] *= random.uniform(0.9, 1, len(large))
    return large.assign(days=large["days"] + random.integers(30, size=len(large))) if "days" in large else large


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline-resamples", type=int, default=50, help="timed, then scaled to 5,000")
    timed = parser.parse_args().baseline_resamples
    data = reference_data() / "data" / "evaluation"
    predictions, outcomes = pd.read_csv(data / "model_a.csv"), pd.read_csv(data / "outcomes.csv")
    baseline_s = seconds(lambda: baseline(predictions, outcomes, timed)) * RESAMPLES / timed
    print(f"Baseline: {baseline_s:.0f} s for {RESAMPLES:,} resamples, scaled from {timed}")
    with tempfile.TemporaryDirectory() as scratch:
        large = Path(scratch)
        enlarged(predictions, 10).to_csv(large / "model_a.csv", index=False)
        enlarged(outcomes, 10).to_csv(large / "outcomes.csv", index=False)

        def command(folder: Path, convention: str) -> tuple[float, float]:
            files = [folder / "model_a.csv", "--outcomes", folder / "outcomes.csv", "--out", large / "out"]
            return time_and_peak_mb([sys.executable, "-m", "lungevaty", "evaluate", *files, "--convention", convention])

        for convention in ("sybil", "standard"):
            (small_s, small_mb), (large_s, large_mb) = command(data, convention), command(large, convention)
            print(
                f"{convention}: {len(outcomes):,} scans {small_s:.1f} s, {small_mb:.0f} MB "
                f"({baseline_s / small_s:.0f}x); ten times the scans {large_s:.1f} s, {large_mb:.0f} MB "
                f"({large_s / small_s:.1f} times the time)"
            )
        features = pd.DataFrame(np.random.default_rng(0).random((len(predictions), 500)).round(4))
        predictions.join(features.add_prefix("feature_")).to_csv(large / "model_a.csv", index=False)
        outcomes.to_csv(large / "outcomes.csv", index=False)
        print("standard, with 500 further columns: {:.1f} s, {:.0f} MB".format(*command(large, "standard")))


if __name__ == "__main__":
    main()
