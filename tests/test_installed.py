"""The package as users get it, away from the checkout."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

import lungevaty
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from tests.support.models import tiny_model_folder

CHECKOUT = Path(__file__).parents[1]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_scores_a_scan(source, tmp_path):
    if source == "wheel":
        python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
        (requirement,) = tmp_path.glob("*.whl")
    elif (CHECKOUT / ".git").exists():
        requirement = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    site = tmp_path / "site"
    python("-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    write_dicom_series(tmp_path / "ct", make_phantom(0).volume)
    tiny_model_folder(tmp_path / "model")

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert python("-c", "import lungevaty; print(lungevaty.__file__)", **away).startswith(str(site))
    python(site / "bin" / "lungevaty", "predict", "ct", "--model", "model", "--out", "out", "--report", **away)
    (row,) = csv.DictReader((tmp_path / "out" / "predictions.csv").read_text(encoding="utf-8-sig").splitlines())
    assert row["status"] == "scored"
    assert 0 < float(row["score_1"]) <= float(row["score_6"]) < 1


def test_help_imports_nothing_heavy():
    imported = python("-c", "import sys, lungevaty.cli.app; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "pydantic", "torch"} & set(imported)


def test_every_name_that_the_package_lists_can_be_imported():
    assert all(hasattr(lungevaty, name) for name in dir(lungevaty))
    assert callable(lungevaty.evaluate)
