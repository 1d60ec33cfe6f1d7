"""Results that rest on more than their fingerprint covers."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from lungevaty.batch.loading import load_sample
from lungevaty.batch.preprocess import preprocess
from lungevaty.core.reasons import Reason
from lungevaty.core.scan import Scan
from lungevaty.imaging.discovery import find_scans
from lungevaty.imaging.volume_files import write_nifti
from lungevaty.inference.predict import predict
from lungevaty.models.lungevaty.recipe import Recipe
from lungevaty.segmentation.segmenter import SegmenterSettings
from lungevaty.store.cache import SampleCache, sample_path
from lungevaty.store.cache_file import write_sample
from lungevaty.tables.prediction_rows import SCORES
from tests.support.batches import small_phantom
from tests.support.exports import chest, export, transcode
from tests.support.models import tiny_model_folder

RECIPE = Recipe(input_shape=(8, 8, 12))


def export_thick(folder, seed):
    export(folder / "thick", chest(seed), StudyInstanceUID="1.2", SeriesInstanceUID="1.2.5")


def export_thin(folder, damaged):
    files = export(folder / "thin", small_phantom(0).volume, StudyInstanceUID="1.2")
    if damaged:  # in a way that no header shows
        transcode(files[51:52], uid.JPEGLSLossless)
        files[51].write_bytes(files[51].read_bytes()[:-500])


@pytest.fixture(params=["predict", "preprocess"])
def rerun(request, tmp_path):
    """rerun() gives whether the study in `in` was skipped, and its scores or its sample."""
    model, out = tiny_model_folder(tmp_path / "model"), tmp_path / "out"

    def call():
        (scan,) = find_scans([tmp_path / "in"]).scans
        if request.param == "predict":
            summary = predict(scan, model, out, workers=1)
            return summary.skipped, summary.table[SCORES].to_numpy() if summary.done else None
        summary = preprocess(scan, out, recipe=RECIPE, workers=1)
        return summary.skipped, SampleCache(out).load(scan.scan_id).image if summary.done else None

    return call


def test_a_result_from_a_fallback_series_follows_its_files_and_outlives_them(rerun, tmp_path):
    export_thin(tmp_path / "in", damaged=True)
    export_thick(tmp_path / "in", 0)
    _, first = rerun()
    assert rerun()[0]
    export_thick(tmp_path / "in", 1)
    skipped, second = rerun()
    assert not skipped
    assert np.abs(first - second).max() > 0
    shutil.rmtree(tmp_path / "in" / "thick")
    np.testing.assert_equal(rerun(), (1, second))


def test_a_refusal_is_tried_again_when_a_series_arrives(rerun, tmp_path):
    export(tmp_path / "in" / "thin", replace(chest(), hu=chest().hu.clip(-1000, -600)), StudyInstanceUID="1.2")
    assert [rerun(), rerun()] == [(0, None), (1, None)]
    export(tmp_path / "in" / "thicker", chest(0, (5.0, 6.0, 5.6)), StudyInstanceUID="1.2", ContrastBolusAgent="iodine")
    assert rerun()[1] is not None


def test_a_result_from_the_best_series_ignores_the_others(rerun, tmp_path):
    export_thin(tmp_path / "in", damaged=False)
    export_thick(tmp_path / "in", 0)
    rerun()
    export_thick(tmp_path / "in", 1)
    assert rerun()[0]


@pytest.mark.parametrize("is_organ", [False, True])
def test_a_nodule_mask_that_release_0_1_read_is_read_once_more(tmp_path, is_organ):
    phantom, folder = small_phantom(0), tmp_path / "cache"
    lungs = phantom.lobes.labels > 0
    nodule = lungs & (lungs.cumsum().reshape(lungs.shape) // 40 == 200)
    for name, voxels in {"ct": phantom.volume.hu, "marks": (lungs if is_organ else nodule).astype(np.uint8)}.items():
        write_nifti(tmp_path / f"{name}.nii", voxels, phantom.volume.grid)
    scan = Scan("a", tmp_path / "ct.nii", nodules=tmp_path / "marks.nii")
    preprocess([replace(scan, scan_id="plain", nodules=None), scan], folder, recipe=RECIPE, workers=1)
    cache = SampleCache(folder)
    plain, fingerprint = cache.load("plain"), cache.entry("a").fingerprint
    write_sample(sample_path(folder, "a", fingerprint), replace(plain, nodules=plain.regions > 0))
    cache.record("a", replace(cache.entry("a"), reason=None, has_nodules=True, version=""))

    summary = preprocess(scan, folder, recipe=RECIPE, workers=1)
    assert [refusal.reason for refusal in summary.refusals] == [Reason.BAD_ANNOTATION] * is_organ
    assert sample_path(folder, "a", fingerprint).exists()  # nothing is dropped before it has a replacement
    if not is_organ:
        np.testing.assert_array_equal(
            SampleCache(folder).load("a").nodules, load_sample(scan, RECIPE, SegmenterSettings()).nodules
        )
    assert preprocess(scan, folder, recipe=RECIPE, workers=1).skipped == 1
