"""The manual's commands and Python examples, run as written on phantoms and simulated tables."""

import glob
import json
import pickle
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest

from benchmarks.screening_site import simulate_site
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.dicom_export import write_dicom_series
from lungevaty.tables.table import write_table
from tests.support.cohorts import values
from tests.support.models import TINY_RECIPE, small_m3fm_folder, tiny_model_folder
from tests.support.nlst import use_index
from tests.support.public_predictions import write_public_predictions

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SMALLER = {
    r"^epochs = [1-9].*": "epochs = 1",
    r"^frozen_epochs = .*": "frozen_epochs = 1",
    r"^batch = .*": "batch = 4",
    r"^scans_per_pass = .*": "",
    r'^network = "base"': 'network = "tiny"',
    r'^network = "sybil"': 'network = { kind = "sybil", width = 2 }',
    r"^kinetics = .*": "",
    r"^width = .*\ndepth = .*\nheads = .*": "width = 12\ndepth = 1\nheads = 2",
    r'^region = "lobe"': 'region = "side"',  # lobes need lungmask's weights
}
RETURNING = 10
PEOPLE = [("dev", True)] * 50 + [(split, ill) for split in ("dev", "dev", "test") for ill in (True, False, False)]
SCANS = len(PEOPLE) + RETURNING


def blocks_in(language, page, heading=""):
    """The code blocks of a page, or of the part from a second-level heading to the next."""
    text = (ROOT / page).read_text(encoding="utf-8")
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def commands_in(blocks):
    return [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def follow(blocks, run):
    for program, *arguments in commands_in(blocks):
        if program not in ("pip", "hf"):
            done = run(*arguments, *["--resamples", 20] * (arguments[0] == "evaluate"))
            assert (program, done.status) == ("lungevaty", 0), done.out + done.err


def execute(blocks):
    names = {}
    exec("\n".join(blocks), names)
    return SimpleNamespace(**names)


@pytest.fixture(autouse=True)
def small_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for config in shutil.copytree(ROOT / "configs", tmp_path / "configs").iterdir():
        text = config.read_text()
        for pattern, smaller in SMALLER.items():
            text = re.sub(pattern, smaller, text, flags=re.MULTILINE)
        config.write_text(text)
    tiny_model_folder(tmp_path / "weights" / "lungevaty_best.pt")
    tiny_model_folder(tmp_path / "lungevaty")  # a local model wins over the published one of that name


def export(folder, seed, **tags):
    return write_dicom_series(folder, make_phantom(seed, spacing_mm=(5, 6, 6)).volume, **tags)


def models_in(folder):
    return pd.read_csv(f"{folder}/metrics.csv").dropna(subset="value").groupby("model", sort=False)["metric"].agg(set)


@pytest.fixture
def site(made_once, tmp_path):
    """Copy export/ and dates.csv into the working folder."""

    def make(folder):
        rows = ["patient_id,diagnosis_date,last_follow_up_date,death_date,smoking,split"]
        for number, (split, ill) in enumerate(PEOPLE):
            for date in ["20150601", "20140601"][: 1 + (number < RETURNING)]:
                export(folder / "export" / f"{number}-{date}", number, PatientID=f"{number:04}", StudyDate=date)
            diagnosis, smoking = f"{2016 + number % 4}-03-15" * ill, ("former", "current")[number % 2]
            rows.append(f"{number:04},{diagnosis},2024-06-30,,{smoking},{split}")
        (folder / "dates.csv").write_text("\n".join(rows))

    shutil.copytree(made_once("guides-site", make), tmp_path, dirs_exist_ok=True)


def test_the_readme(run, tmp_path, host):
    rows = ["patient_id,scan_date,event,days,died"]
    for number in range(36):
        export(tmp_path / "ct" / str(number), number, PatientID=f"{number:04}", StudyDate="20150601")
        rows.append(f"{number:04},2015-06-01," + (f"1,{200 + 60 * number},0" if number < 30 else "0,3000,0"))
    Path("outcomes.csv").write_text("\n".join(rows))
    follow(blocks_in("sh", "README.md"), run)
    assert "36 scored" in Path("results/index.html").read_text()
    risks = pd.read_csv("risks.csv")
    assert risks["score_6"].equals(pd.read_csv("results/predictions.csv")["score_6"])
    assert risks["risk_6"].mean() == pytest.approx(30 / 36, abs=0.05)
    assert "PASSED" in Path("check/verify.html").read_text()

    dates = [f"{number:04},{'2016-06-01' * (number < 30)},2024-06-30" for number in range(36)]
    Path("dates.csv").write_text("\n".join(["patient_id,diagnosis_date,last_follow_up_date", *dates]))
    follow(blocks_in("sh", "docs/tables.md")[1:], run)
    follow(["lungevaty calibrate results/predictions.csv --outcomes outcomes.csv --model lungevaty --out again"], run)
    assert pd.read_csv("again.out-of-fold.csv").query("event == 1")["days"].tolist() == [366] * 30


def test_getting_started_and_then_fine_tuning(run, tmp_path, site):
    export(tmp_path / "new-scans", 99, PatientID="0003", StudyDate="20160101")
    follow(blocks_in("sh", "docs/getting-started.md", "Validate a model on your own scans"), run)
    assert pd.read_csv("site/validation/counts.csv")["scans"].tolist() == [SCANS]
    for folder, scans in {"site/comparison": 3, "site/cross-validation": SCANS - 3}.items():
        assert pd.read_csv(f"{folder}/counts.csv").query("fate == 'used'")["scans"].tolist() == [scans, scans]
        assert ["brier" in metrics for metrics in models_in(folder)] == [True, True]
    assert 0 < pd.read_csv("site/new/predictions.csv")["risk_1"].item() < 1

    pd.read_csv("site/manifest.csv", dtype=str)[-9:].replace("dev", "train").to_csv("site/manifest.csv", index=False)
    follow(blocks_in("sh", "docs/training.md")[:1], run)
    before, after = (pd.read_csv(f"site/{name}/predictions.csv") for name in ("scores", "finetuned"))
    assert after["status"].tolist() == ["scored"] * 3
    assert set(after["model_hash"]).isdisjoint(before["model_hash"])


def test_the_python_examples(tmp_path, site, host):
    shutil.copytree(tmp_path / "export" / "20-20150601", tmp_path / "one-scan")
    export(tmp_path / "scout", 0, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    pd.read_csv("dates.csv", dtype=str).drop(columns="split").to_csv("dates.csv", index=False)
    made = execute(blocks_in("python", "docs/python.md"))

    row = made.predictions.set_index("patient_id").loc["0020"]
    assert made.prediction.scores == pytest.approx([row[f"score_{year}"] for year in range(1, 7)], abs=1e-6)
    assert (made.prediction.risks, made.reason, made.summary.refusals) == (None, "localizer", ())
    assert set(np.unique(nibabel.load("lungs.nii.gz").dataobj)) == {0, 1, 2}
    assert made.risks["risk_6"].mean() == pytest.approx(made.predictions["event"].astype(int).mean(), abs=0.05)
    assert "smoking" in made.adapted.gains.to_string()
    assert values(made.result.metrics, column="scans", model="smoking") == [SCANS] * 6
    assert made.sample.image.shape == TINY_RECIPE.input_shape
    assert made.check.passed
    assert made.service.url.startswith("http://127.0.0.1:")


def test_the_examples_of_calibrate_adapt_and_risk(run):
    table = simulate_site(2000, seed=3).table
    write_table(Path("scores/predictions.csv"), table.drop(columns=["age", "smoking"]))
    write_table(Path("clinical.csv"), table[["scan_id", "age", "smoking"]])
    follow(blocks_in("sh", "docs/calibration.md"), run)
    assert "score;priors;age;smoking" in set(pd.read_csv("risks.csv")["risk_inputs"])


def test_the_authors_predictions(run, tmp_path):
    write_public_predictions(tmp_path / "data", patients=1000)
    pids = pd.concat(pd.read_json(file)["pid"] for file in Path("data").glob("predictions_lungevaty_*")).unique()
    people = pd.DataFrame({"pid": pids, "age": 55 + pids % 20, "pkyr": 30.0 + pids % 71, "cigsmok": pids % 3 % 2})
    people.to_csv("data/nlst_derived/participant_paper_subset.csv", index=False)
    part = "docs/paper.md", "The authors' predictions"
    follow(blocks_in("sh", *part), run)

    metrics = pd.read_csv("evaluation/all/metrics.csv").fillna({"rule": ""})
    scans = len(pd.read_json("data/predictions_lungevaty_test.json"))
    assert values(metrics, "c_index", column="scans") == [scans, scans, scans - 5, scans]
    assert len(values(metrics, "sensitivity", "institution=A", rule="workload=4B")) == 4 * 6
    first = pd.read_csv("evaluation/first/metrics.csv").fillna({"rule": ""})
    assert set(values(first, "c_index", column="scans")) == {1000}
    adapted = pd.read_csv("nlst/adapted.csv")
    assert adapted["risk_inputs"].str.contains("priors").equals(adapted["screen_timepoint"] > 0)
    assert "screen_timepoint=2" in set(pd.read_csv("nlst/evaluation/differences.csv")["group"])
    assert values(execute(blocks_in("python", *part)).result.metrics, "observed_expected")[-1] > 0


def test_reproducing_the_paper(run, tmp_path, monkeypatch):
    splits = dict(enumerate(["train"] * 4 + ["dev"] * 2 + ["test"] * 3, start=100001))
    files = {pid: export(tmp_path / "bucket" / f"1.{pid}", pid, SeriesInstanceUID=f"1.{pid}") for pid in splits}
    use_index(monkeypatch, tmp_path, [(pid, 0, f"1.{pid}", len(files[pid]), "OPA", 2.5) for pid in splits])
    public = tmp_path / "public"
    public.mkdir()
    people = pd.DataFrame({"pid": list(splits), "split": list(splits.values())})
    people.to_csv(public / "pid2split.csv", index=False)
    days = {"scr_days0": 0, "scr_days1": ".N", "scr_days2": ".N", "canc_free_days": 2500}
    people.assign(**days, candx_days=[100, ".N"] * 4 + [".N"], locrup=1).to_csv(public / "prsn.csv", index=False)
    listed = {str(pid): {"split": split, "exams": {f"1.{pid}": {}}} for pid, split in splits.items()}
    (public / "ardila_data_splits.p").write_bytes(pickle.dumps(listed))
    image = pydicom.dcmread(files[100001][len(files[100001]) // 2]).SOPInstanceUID
    box = {"x": 0.25, "y": 0.45, "width": 0.1, "height": 0.1}
    (public / "nlst_annotations.json").write_text(json.dumps({"1.100001": {image: [box]}}))
    small_m3fm_folder(tmp_path / "demo_data" / "model_cancer_risk.pth")
    pillar = [{"series_uid": f"1.{pid}", **{f"prob_y{year}": pid % 7 / 10 for year in range(1, 7)}} for pid in splits]
    pd.DataFrame(pillar[-3:]).to_csv(public / "predictions_pillar_test.csv", index=False)
    Path("recipe.toml").write_text(f"recipe.input_shape = {list(TINY_RECIPE.input_shape)}")

    for program, *arguments in commands_in(blocks_in("sh", "docs/paper.md", "From the images")):
        if program == "idc":
            for uid in re.findall(r"cp s3://bucket/(.*)/\*", Path(arguments[1]).read_text()):
                shutil.copytree(tmp_path / "bucket" / uid, Path(arguments[3], "nlst", f"CT_{uid}"))
        elif program == "cp":
            shutil.copy(*arguments)
        elif program != "mkdir":
            arguments = [name for pattern in arguments for name in sorted(glob.glob(pattern)) or [pattern]]  # noqa: PTH207
            arguments = [argument.replace("lungmask-lobes", "builtin") for argument in arguments]
            done = run(*arguments, *["--recipe", "recipe.toml"] * (arguments[0] == "preprocess"))
            assert (program, done.status) == ("lungevaty", 0), done.err
    assert len(models_in("runs/published-evaluation")) == 1
    named = re.findall(r"^\| `(\w+-\w+|m3fm)`", (ROOT / "docs" / "paper.md").read_text(), re.MULTILINE)
    assert set(models_in("runs/tables").index) == {*named, "predictions_pillar_test"}
