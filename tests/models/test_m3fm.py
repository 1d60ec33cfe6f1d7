import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import lungevaty
from lungevaty.core.anatomy import Side
from lungevaty.core.errors import InputError, ModelError
from lungevaty.core.geometry import Grid
from lungevaty.core.options import MaskScheme
from lungevaty.core.reasons import Reason
from lungevaty.core.volume import LungMask, Volume
from lungevaty.imaging.regrid import upright
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.inference.steps import Prepared
from lungevaty.models.folder import open_model, save_model
from lungevaty.models.m3fm import example, network
from lungevaty.models.m3fm.recipe import M3fmRecipe
from lungevaty.models.m3fm.sentences import describe_patients
from lungevaty.models.m3fm.tokens import tokenize
from lungevaty.models.stored import StoredModel
from lungevaty.tables.clinical import read_clinical
from lungevaty.tables.prediction_rows import RISKS, SCORES
from tests.support.batches import CALIBRATION, small_phantom, write_chests
from tests.support.cohorts import scored_cohort
from tests.support.seeded_m3fm import Case, seeded_state

STATE = Case(width=32, image_depth=1, task_depth=1, text_width=64, text_depth=1)
SMALL_INPUT = M3fmRecipe(input_shape=(32, 48, 32))


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """A checkpoint with keys that scoring does not use, beside a tokenizer that knows single letters."""
    folder = tmp_path_factory.mktemp("demo_data")
    extra = {
        "multi_task_head.heart.bias": torch.ones(2),
        "encoder_txt.embeddings.position_ids": torch.arange(514)[None],
    }
    torch.save(seeded_state(STATE) | extra, folder / "model_cancer_risk.pth")
    letters = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    (folder / "vocab.json").write_text(json.dumps({letter: 4 + index for index, letter in enumerate(letters)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return folder


@pytest.fixture(scope="module")
def small(demo_folder):
    """The same network on a small input, as a calibrated model folder."""
    stored = open_model(demo_folder / "model_cancer_risk.pth")
    weights = dict(stored.members[0])
    weights |= {"slice_positions": weights["slice_positions"][:2], "plane_positions": weights["plane_positions"][:6]}
    card = replace(stored.card, recipe=SMALL_INPUT, calibration=CALIBRATION, segmenter="builtin")
    save_model(demo_folder / "small", StoredModel(card, (weights,)))
    return demo_folder / "small"


def sentences(**cells):
    return describe_patients(read_clinical(pd.DataFrame([{"patient_id": "p", **cells}])))[0]


def test_the_checkpoint_needs_the_keys_that_are_used_and_no_others(demo_folder, tmp_path):
    card = open_model(demo_folder / "model_cancer_risk.pth").card
    assert (card.architecture.width, card.architecture.text_depth, card.segmenter) == (32, 1, "lungmask")
    state = seeded_state(STATE)
    del state["task_attention.blocks.0.mlp.fc2.bias"]
    torch.save(state, tmp_path / "cut.pth")
    with pytest.raises(ModelError, match=r"lacks the weights task_attention\.blocks\.0\.mlp\.fc2\.bias"):
        open_model(tmp_path / "cut.pth")


def test_each_year_keeps_the_larger_score_of_the_two_lungs(small):
    phantom, model = small_phantom(0), lungevaty.load_model(small)

    def scores(labels):
        seen = SMALL_INPUT.apply(phantom.volume, LungMask(labels, MaskScheme.LOBES))
        return model.score(Prepared(lungevaty.Scan("a"), seen, "mask", phantom.volume.grid)).scores

    lobes = phantom.lobes.labels
    left, right = scores(lobes * (lobes <= 2)), scores(lobes * (lobes > 2))
    assert np.abs(np.subtract(left, right)).max() > 1e-4
    np.testing.assert_allclose(scores(lobes), np.maximum(left, right), atol=1e-7)


@pytest.mark.parametrize("order", ["head_to_feet", "feet_to_head"])
def test_attention_maps_back_to_the_patient_in_either_slice_order(order):
    grid = Grid.canonical((60, 70, 90), (4.0, 3.0, 3.0), (-100, 20, 500))
    hu, labels = np.full(grid.shape, -1000, np.int16), np.zeros(grid.shape, np.uint8)
    labels[5:55, 10:60, 4:40], labels[8:50, 14:66, 48:88] = Side.RIGHT, Side.LEFT
    hu[42:46, 20:24, 78:82] = 100
    seen = replace(SMALL_INPUT, slice_order=order).apply(Volume(hu, grid), LungMask(labels, MaskScheme.LUNGS))
    assert (np.argwhere(seen.images[1] > 0)[:, 0].mean() < 16) == (order == "head_to_feet")
    maps = [np.full(SMALL_INPUT.input_shape, 1e-6, np.float32), (seen.images[1] > 0).astype(np.float32)]
    attention, attention_grid = network._on_one_grid(maps, seen.grids)
    peak_mm = attention_grid.to_patient(np.argwhere(attention == attention.max())).mean(axis=0)
    assert np.abs(peak_mm - grid.to_patient([43.5, 21.5, 79.5])).max() < 4
    assert attention.sum() == pytest.approx(1, abs=1e-4)
    assert upright(attention_grid).matches(attention_grid)


def test_a_mask_without_sides_is_refused(small, tmp_path):
    phantom = small_phantom(0)
    for name, array in {"ct": phantom.volume.hu, "mask": phantom.lobes.labels}.items():
        write_nifti(tmp_path / f"{name}.nii", array, phantom.volume.grid)
    with pytest.raises(lungevaty.ScanRefusedError, match="binary mask does not say which") as refusal:
        lungevaty.load_model(small).predict(tmp_path / "ct.nii", mask=tmp_path / "mask.nii")
    assert refusal.value.reason is Reason.BAD_MASK


def test_a_batch_with_clinical_text_reports_and_rising_risks(small, host, tmp_path):
    manifest, out = write_chests(tmp_path, 2), tmp_path / "out"
    plain = lungevaty.predict(manifest, small, out, report=True, attention=True, embeddings=True).table
    assert host.requests == []
    assert (np.diff(plain[SCORES]) < 0).any()
    assert (np.diff(plain[RISKS]) > 0).all()
    assert np.load(out / "embeddings" / "s0.npy").shape == (2 * STATE.width,)
    assert (out / "reports" / "s0.html").exists()

    (tmp_path / "clinical.csv").write_text("patient_id,age,sex\np1,61,F\nsomeone,70,M\n")
    told = lungevaty.predict(manifest, small, out, clinical=tmp_path / "clinical.csv", report=True)
    assert told.skipped == 1
    pages = [(out / "reports" / f"{name}.html").read_text() for name in ("s0", "s1")]
    assert ["given this text: <q>The patient is 61.0" in page for page in pages] == [False, True]
    assert told.table["clinical_text"].tolist() == ["", "The patient is 61.0 years old. Gender is Female."]
    assert told.table.loc[1, "score_1"] != plain.loc[1, "score_1"]
    alone = lungevaty.load_model(small).predict(tmp_path / "scan-1.nii", clinical={"age": 61, "sex": "F"})
    np.testing.assert_allclose(told.table.loc[1, SCORES].astype(float), alone.scores, atol=1e-6)


def test_risks_come_only_from_scores_made_as_those_of_the_calibration(small, tmp_path):
    scan, patient = write_chests(tmp_path, 1).with_name("scan-0.nii"), {"age": 61}
    cohort = scored_cohort().assign(model_hash=lungevaty.load_model(small).model_hash)
    told = cohort.assign(clinical_text="The patient is 61.0 years old.")
    lungevaty.calibrate(told, small, tmp_path / "told")
    lungevaty.calibrate(cohort, small, tmp_path / "untold")
    for name, fitting, other in ("told", told, cohort), ("untold", cohort, told):
        assert lungevaty.risk(fitting, tmp_path / name).table["risk_1"].notna().all()
        with pytest.raises(InputError, match="clinical text, and the model was calibrated"):
            lungevaty.risk(other, tmp_path / name)
    with pytest.raises(InputError, match="Give --clinical"):
        lungevaty.predict(scan, tmp_path / "told", tmp_path / "out")
    with pytest.raises(InputError, match="Leave out --clinical"):
        lungevaty.load_model(tmp_path / "untold").predict(scan, clinical=patient)

    # Here the clinical table is for the adaptation alone, and must not reach the network.
    lungevaty.adapt(
        cohort.assign(age=55 + cohort.index % 20 + 6 * cohort["event"]), small, tmp_path / "aged", use="age"
    )
    adapted = lungevaty.load_model(tmp_path / "aged").predict(scan, clinical=patient)
    assert adapted.scores == lungevaty.load_model(small).predict(scan).scores
    assert "age" in adapted.columns["risk_inputs"]


def test_the_sentences_are_those_of_the_authors_two_examples():
    assert sentences(**example.PATIENT) == (
        "The patient is 68.0 years old. Gender is Female. Race is white. Ethnicity is neither hispanic nor latino. "
        "Height is 62.0 inches. Weight is 134.0 pounds. Education is associate degree/ some college. Current smoker. "
        "Smoking duration is 37.5 pack years. Smoking intensity is 15.0 cigarettes per day. The patient had diabetes "
        "diagnosed at 68.0 years old. The patient had hypertension diagnosed at 64.0 years old. Patient's brother(s) "
        "(including half-brothers) have lung cancer. Patient's mother have lung cancer."
    )
    plco = {"education": 2, "smoking_status": "former", "cigarettes_per_day": 20, "years_smoked": 46, "years_quit": 1}
    assert sentences(**plco, height_cm=165, weight_kg=59, bmi=22, copd="no") == (
        "Height is 65.0 inches. Weight is 130.0 pounds. Education is high school graduate/ged. Former smoker. Smoking "
        "duration is 46.0 pack years. Smoking intensity is 20.0 cigarettes per day. 1.0 years since quit smoking."
    )


def test_what_is_unknown_is_left_out_and_what_is_impossible_is_an_error():
    assert sentences(age="NA", sex="unknown", race="other", smoking_status="never", cigarettes_per_day=0) == ""
    assert sentences(race="Hispanic") == "Ethnicity is hispanic or latino."
    for column, value in {"age": 999, "height_cm": 1.65, "sex": 1}.items():
        with pytest.raises(InputError, match=column):
            sentences(**{column: value})


def test_a_long_text_is_cut_and_loses_its_end(demo_folder):
    short, long, empty = tokenize(["ab", "a" * 200, ""], demo_folder / "model_cancer_risk.pth")
    assert (short.tokens[0], len(short.tokens), short.tokens[-1], empty) == (0, 4, 2, None)
    assert (len(long.tokens), long.tokens[-1]) == (160, long.tokens[1])


@pytest.mark.slow
def test_verify_runs_the_published_example_which_other_weights_fail(demo_folder, host, run, tmp_path):
    (demo_folder / "ct_npy").mkdir()
    np.save(demo_folder / example.SCAN, np.random.default_rng(0).integers(-1000, 200, (135, 460, 500), np.int16))
    finished = run(
        "verify", "--model", demo_folder / "model_cancer_risk.pth", "--out", tmp_path, "--precision", "float32"
    )
    assert finished.status == 1
    assert finished.out.count("FAIL  ") == 1
    assert "FAIL  The authors' published example" in finished.out
