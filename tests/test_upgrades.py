"""What users stored keeps working.

tests/fixtures/format-1 is a study as release 0.1.0 wrote it, in /study. format-2 is what 0.2.0 made of the same scans.
"""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import lungevaty
from lungevaty.batch import tasks
from lungevaty.core.errors import InputError, ModelError
from lungevaty.core.prediction import OWN_MASK
from lungevaty.core.reasons import Reason
from lungevaty.inference.steps import Prepared
from lungevaty.models import families
from lungevaty.models.card_file import read_card
from lungevaty.models.folder import open_model, save_model
from lungevaty.models.lungevaty.architecture import PrimusArchitecture
from lungevaty.models.lungevaty.family import LUNGEVATY
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.store.cache import SampleCache
from lungevaty.tables.manifest import read_manifest
from lungevaty.tables.prediction_rows import RISKS, SCORES
from lungevaty.training import checkpoint
from tests.support.batches import write_chests
from tests.support.models import tiny_model_folder
from tests.support.service import http

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
RECIPE = Recipe(input_shape=(8, 8, 12))
AS_THEN = {"device": "cpu", "precision": "float32"}


@pytest.fixture
def study(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "study")


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request, study):
    """Make `study` the one that this release wrote."""
    if request.param == "0.2.0":
        for folder in "cache", "results":
            shutil.rmtree(study / folder)
        shutil.copytree(FIXTURES.with_name("format-2"), study, dirs_exist_ok=True)
    return request.param


def archived(scan):
    """Name a scan where it lay when it was read, and no longer lies."""
    then = Path("/study/scans")
    return dataclasses.replace(scan, path=then / scan.path.name, mask=then / scan.mask.name)


def scores_from_cache(study, model):
    cache, model = SampleCache(study / "cache"), lungevaty.load_model(model, **AS_THEN)
    scans = read_manifest(study / "manifest.csv")
    return [model.score(Prepared.of_sample(cache.load(scan.scan_id), scan, OWN_MASK)).scores for scan in scans]


def flip_a_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position if isinstance(position, int) else content.index(position) + len(position) - 1] ^= 1
    path.write_bytes(content)


def test_a_model_folder_keeps_its_hash_scores_risks_and_segmenter(study, release):
    model = lungevaty.load_model(study / "model", **AS_THEN)
    predictions = list(map(model.predict, read_manifest(study / "manifest.csv")))
    assert (model.model_hash, model.card.segmenter) == (EXPECTED["model_hash"], "builtin")
    np.testing.assert_allclose([each.scores for each in predictions], EXPECTED["scores"], atol=1e-6)
    np.testing.assert_allclose([each.risks for each in predictions], EXPECTED["risks"], atol=1e-6)


def test_a_cache_whose_sources_were_archived_is_kept_whole(study, release):
    summary = lungevaty.preprocess(map(archived, read_manifest(study / "manifest.csv")), study / "cache", recipe=RECIPE)
    assert (summary.done, summary.skipped) == (4, 4)
    np.testing.assert_allclose(scores_from_cache(study, study / "model"), EXPECTED["scores"], atol=1e-4)


def test_an_interrupted_run_ends_where_it_would_have(study, release, capfd):
    model = lungevaty.finetune(study / "finetune.toml")
    assert "Resuming after step 2 of 4" in capfd.readouterr().err
    np.testing.assert_allclose(scores_from_cache(study, model), EXPECTED["scores_after_training"], atol=1e-4)


def test_a_half_finished_results_folder_goes_on(study, release):
    scans = read_manifest(study / "manifest.csv")
    summary = lungevaty.predict([*map(archived, scans[:2]), *scans[2:]], study / "model", study / "results", **AS_THEN)
    assert summary.skipped == 2
    assert summary.table["version"].tolist() == [release] * 2 + [lungevaty.__version__] * 2
    np.testing.assert_allclose(summary.table[SCORES], EXPECTED["scores"], atol=1e-6)
    np.testing.assert_allclose(summary.table[RISKS], EXPECTED["risks"], atol=1e-6)


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_service_s_queue_of_format_2_gives_the_same_answers(study, release):
    """tests/service has those of format 1."""
    shutil.unpack_archive(study / "service.tar.xz", study, filter="data")
    job, settings = json.loads((study / "job.json").read_text()), lungevaty.ServiceSettings(study / "service", port=0)
    with lungevaty.serve(study / "model", settings, **AS_THEN) as service, http(service) as client:
        assert client.get(f"/jobs/{job['id']}").json() == job
        assert job["result"]["scan_id"] in client.get(job["report"]).text


@dataclasses.dataclass(frozen=True)
class LaterArchitecture(PrimusArchitecture):
    registers: int = 0


def test_a_field_that_a_later_release_adds_changes_no_hash_and_ends_no_run(study, monkeypatch):
    monkeypatch.setattr(families, "FAMILIES", [dataclasses.replace(LUNGEVATY, architecture=LaterArchitecture)])
    monkeypatch.setattr("lungevaty.models.card_file.FAMILIES", families.FAMILIES)
    model = open_model(study / "model")
    assert (model.card.architecture.registers, model.model_hash) == (0, EXPECTED["model_hash"])
    in_use = dataclasses.replace(model.card, architecture=dataclasses.replace(model.card.architecture, registers=4))
    assert dataclasses.replace(model, card=in_use).model_hash != model.model_hash

    path = study / "run" / "checkpoint.safetensors"
    tensors, notes = checkpoint.read_tensors(path)
    del notes["settings"]["risk_weight"]  # as if the run were older than this setting
    checkpoint.write_tensors(path, tensors, notes)
    assert lungevaty.finetune(study / "finetune.toml").exists()


def test_only_a_new_revision_redoes_work_and_never_work_whose_sources_are_gone(tmp_path, monkeypatch):
    scans, model = read_manifest(write_chests(tmp_path, 2)), tiny_model_folder(tmp_path / "model")

    def skipped():
        both = (
            lungevaty.preprocess(scans, tmp_path / "cache", recipe=RECIPE),
            lungevaty.predict(scans, model, tmp_path / "out"),
        )
        assert [summary.done for summary in both] == [2, 2]
        return [summary.skipped for summary in both]

    assert skipped() == [0, 0]
    for module in "batch.tasks", "inference.scorer", "store.cache", "store.results":
        monkeypatch.setattr(f"lungevaty.{module}.__version__", "9.0.0")
    assert skipped() == [2, 2]
    monkeypatch.setattr(tasks, "READING_REVISION", tasks.READING_REVISION + 1)
    scans[0].path.unlink()
    assert skipped() == [1, 1]


def test_a_sample_outlasts_a_run_that_cannot_replace_it(study):
    scans, cache = list(map(archived, read_manifest(study / "manifest.csv"))), study / "cache"
    mistyped = lungevaty.preprocess([dataclasses.replace(scans[0], path=study / "typo.nii")], cache, recipe=RECIPE)
    assert mistyped.refusals[0].reason is Reason.NOT_FOUND
    assert lungevaty.preprocess(scans, cache, recipe=RECIPE).skipped == 4
    np.testing.assert_allclose(scores_from_cache(study, study / "model"), EXPECTED["scores"], atol=1e-4)


def test_a_copied_study_trains_beside_its_original_and_another_cohort_does_not(study, tmp_path):
    shutil.rmtree(study / "run")
    lungevaty.preprocess(study / "manifest.csv", study / "cache", recipe=RECIPE)
    copy = shutil.copytree(study, tmp_path / "scratch", copy_function=shutil.copyfile)
    assert lungevaty.finetune(copy / "finetune.toml").exists()
    shutil.copyfile(copy / "scans" / "1.nii.gz", copy / "scans" / "0.nii.gz")
    with pytest.raises(InputError, match="'s0' from another patient, series or file"):
        lungevaty.finetune(copy / "finetune.toml")


def test_damaged_samples_never_load_and_are_made_again(study):
    manifest, cache = study / "manifest.csv", study / "cache"
    lungevaty.preprocess(manifest, cache, recipe=RECIPE)
    zeroed, cut, flipped, _ = sorted(cache.rglob("*.safetensors"))
    zeroed.write_bytes(zeroed.read_bytes()[:-600] + bytes(600))
    cut.write_bytes(cut.read_bytes()[:-2])
    flip_a_bit(flipped, -700)
    failures = 0
    for scan_id in SampleCache(cache):
        try:
            SampleCache(cache).load(scan_id)
        except InputError:
            failures += 1
    assert failures == 3
    assert lungevaty.preprocess(manifest, cache, recipe=RECIPE).skipped == 1
    np.testing.assert_allclose(scores_from_cache(study, study / "model"), EXPECTED["scores"], atol=1e-4)


def test_a_sample_of_format_1_that_was_cut_short_does_not_count_as_cached(study):
    sample = next((study / "cache").rglob("*.safetensors"))
    sample.write_bytes(sample.read_bytes()[:-2])
    summary = lungevaty.preprocess(map(archived, read_manifest(study / "manifest.csv")), study / "cache", recipe=RECIPE)
    assert summary.done == 3


def test_no_flipped_bit_changes_a_model_card(study, tmp_path):
    save_model(tmp_path / "new", open_model(study / "model"))
    path, true = tmp_path / "new" / "model.json", read_card(tmp_path / "new")
    whole, noticed = path.read_bytes(), 0
    for position, bit in np.ndindex(len(whole), 8):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1 << bit]) + whole[position + 1 :])
        try:
            assert read_card(path.parent) == true
        except ModelError:
            noticed += 1
    assert noticed > 7 * len(whole)


def test_a_flipped_bit_in_a_score_or_a_checkpoint_is_noticed(study, tmp_path):
    scan, out = read_manifest(study / "manifest.csv")[0], tmp_path / "out"
    lungevaty.predict(scan, study / "model", out, **AS_THEN)
    flip_a_bit(next(out.glob(".journal/current/*")), b'"score_1": 0.4')
    again = lungevaty.predict(scan, study / "model", out, **AS_THEN)
    np.testing.assert_allclose(again.table[SCORES], EXPECTED["scores"][:1], atol=1e-6)

    checkpoint.write_tensors(tmp_path / "state", {"weight": torch.ones(9, dtype=torch.bfloat16)}, {})
    flip_a_bit(tmp_path / "state", -3)
    with pytest.raises(InputError, match="checksum"):
        checkpoint.read_tensors(tmp_path / "state")
