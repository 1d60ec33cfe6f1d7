"""Each command on a small and a large input, from the command line, from a warm Python session and over HTTP.

python benchmarks/commands.py SCAN...

The small input is the first scan or 1,000 patients, and the large one is all the scans or 10,000 patients. Each SCAN
is a folder with one DICOM series. The network is tiny, so that it does not hide the rest; predict.py has the real one.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from measuring import seconds, time_and_peak_mb
from screening_site import simulate_site
from serving import upload_and_wait
from untrained_model import save_untrained_model

import lungevaty

PATIENTS = {"small": 1_000, "large": 10_000}

Calls = dict[str, tuple[list[str | Path], Callable[[], object]]]  # a command's arguments, and the same in Python


def write_tables(folder: Path, patients: int) -> tuple[Path, Path, Path]:
    """Write predictions with outcomes, a registry's dates, and the answers that PLCOm2012 needs."""
    scans = simulate_site(patients, seed=2027).table.assign(status="scored")
    people, random = scans.drop_duplicates("patient_id"), np.random.default_rng(0)
    end = (pd.to_datetime(people["scan_date"]) + pd.to_timedelta(people["days"], "D")).dt.date
    dates = people[["patient_id"]].assign(
        diagnosis_date=end.where(people["event"] == 1),
        death_date=end.where(people["died"] == 1),
        last_follow_up_date=end,
    )
    answers = people[["patient_id", "age"]].assign(
        bmi=people["bmi"].clip(18, 40),
        smoking_status=people["smoking"],
        years_quit=np.where(people["smoking"] == "former", 5, 0),
        **{name: random.integers(10, 35, len(people)) for name in ("cigarettes_per_day", "years_smoked")},
        **{name: random.choice(["yes", "no"], len(people)) for name in ("copd", "cancer_history", "family_history")},
        race="white",
        education=3,
    )
    paths = folder / "predictions.csv", folder / "dates.csv", folder / "answers.csv"
    for table, path in zip((scans, dates, answers), paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def scan_calls(folder: Path, scans: list[Path], model: Path, out: Path) -> Calls:
    manifest, table, mask = folder / "scans.csv", out / "scans.csv", out / "mask.nii.gz"
    pd.DataFrame({"scan_id": range(len(scans)), "path": scans}).to_csv(manifest, index=False)
    largest = max(scans, key=lambda scan: len(list(scan.iterdir())))
    scoring = ["predict", *scans, "--model", model, "--out", out]
    return {
        "inspect": (["inspect", *scans, "--out", table], lambda: lungevaty.inspect(scans, table)),
        "segment": (
            ["segment", largest, "--segmenter", "builtin", "--out", mask],
            lambda: lungevaty.segment(largest, mask, segmenter="builtin"),
        ),
        "preprocess": (["preprocess", manifest, "--cache", out], lambda: lungevaty.preprocess(manifest, out)),
        "predict": (scoring, lambda: lungevaty.predict(scans, model, out)),
        "predict --report": ([*scoring, "--report"], lambda: lungevaty.predict(scans, model, out, report=True)),
        "predict --attention": (
            [*scoring, "--attention"],
            lambda: lungevaty.predict(scans, model, out, attention=True),
        ),
    }


def table_calls(folder: Path, patients: int, model: Path, out: Path) -> Calls:
    (predictions, dates, answers), table = write_tables(folder, patients), out / "table.csv"
    adapted, fit = folder / f"adapted-{patients}", [predictions, "--model", model, "--out", out]
    lungevaty.adapt(predictions, model, adapted, use=["priors", "age"])
    return {
        "cohort local": (
            ["cohort", "local", "--scans", predictions, "--outcomes", dates, "--out", table],
            lambda: lungevaty.local_cohort(predictions, dates, table),
        ),
        "plco": (["plco", answers, "--out", table], lambda: lungevaty.plco(answers, table)),
        "evaluate": (["evaluate", predictions, "--out", out], lambda: lungevaty.evaluate([predictions], out)),
        "calibrate": (["calibrate", *fit], lambda: lungevaty.calibrate(predictions, model, out)),
        "adapt": (
            ["adapt", *fit, "--use", "priors,age"],
            lambda: lungevaty.adapt(predictions, model, out, use=["priors", "age"]),
        ),
        "risk": (
            ["risk", predictions, "--model", adapted, "--out", table],
            lambda: lungevaty.risk(predictions, adapted, table),
        ),
    }


def over_http(folder: Path, scans: list[Path], model: Path) -> float:
    """Upload one scan at a time, wait for its result, and fetch its report."""
    with (
        lungevaty.serve(model, lungevaty.ServiceSettings(data=folder, port=0)) as service,
        httpx.Client(base_url=service.url, trust_env=False, timeout=600) as client,
    ):
        return sum(seconds(lambda scan=scan: upload_and_wait(client, scan)) for scan in scans)


def main(folder: Path, all_scans: list[Path], only: list[str] | None) -> None:
    model, out = save_untrained_model(folder / "model", lungevaty.Recipe()), folder / "out"
    for size, scans in {"small": all_scans[:1], "large": all_scans}.items():
        calls = scan_calls(folder, scans, model, out) | table_calls(folder, PATIENTS[size], model, out)
        for name in only or calls:
            arguments, call = calls[name]
            command_s, peak_mb = time_and_peak_mb([sys.executable, "-m", "lungevaty", *arguments])
            shutil.rmtree(out)
            python_s = seconds(call)
            shutil.rmtree(out)
            print(f"{name:<20} {size}: command {command_s:5.1f} s in {peak_mb:4.0f} MB, Python {python_s:5.1f} s")
        if not only:
            print(f"{'serve':<20} {size}: HTTP {over_http(folder / f'jobs-{size}', scans, model):5.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", type=lambda name: Path(name).absolute(), nargs="+", metavar="SCAN")
    parser.add_argument("--only", nargs="+", metavar="COMMAND")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.scans, options.only)
