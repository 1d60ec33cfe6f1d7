"""The real weights are out of reach, so these use narrow seeded U-Nets, and nothing is ever downloaded."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from lungevaty.batch.worker_pool import WorkerPool
from lungevaty.core.errors import InputError, ModelError, ScanRefusedError
from lungevaty.core.geometry import bounding_box
from lungevaty.core.options import MaskScheme, Precision, SegmenterName
from lungevaty.core.reasons import Reason
from lungevaty.demo.phantom import make_phantom
from lungevaty.imaging.regrid import regrid
from lungevaty.segmentation.interface import MaskDetail
from lungevaty.segmentation.lungmask_network import Unet, import_lungmask, load_unet
from lungevaty.segmentation.lungmask_slices import Slices
from lungevaty.segmentation.lungmask_weights import LUNGMASK_WEIGHTS
from lungevaty.segmentation.segmenter import SegmenterSettings, ensure_weights, find_lungs, segmenter_settings
from tests.support.bfloat16 import bfloat16_products
from tests.support.lungs import cut, dice, worst_face_mm
from tests.support.unet import as_if_on_a_gpu, lung_finding_unet, seeded_unet

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path):
    def fail(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("LUNGEVATY_WEIGHTS", raising=False)
    monkeypatch.setattr("pooch.HTTPDownloader.__call__", fail)
    load_unet.cache_clear()


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing_mm=(10.0, 2.0, 2.0), noise_hu=10)


@pytest.fixture
def settings(tmp_path):
    torch.save(lung_finding_unet(log2_width=2).state_dict(), tmp_path / "r231.pth")
    return SegmenterSettings(SegmenterName.LUNGMASK, tmp_path / "r231.pth", "cpu", Precision.FLOAT32)


def slices_run(settings, volume):
    """Return the labels of every slice, and how many went through the U-Net."""
    slices = Slices(volume, Unet(settings))
    return regrid(slices.every_slice(), slices.grid, volume.grid, order=0, extend=True), len(slices.done)


def stock_labels(volume, monkeypatch):
    lungmask = import_lungmask()
    monkeypatch.setattr(lungmask.mask, "get_model", lambda *_: lung_finding_unet(log2_width=2))
    return lungmask.LMInferer(force_cpu=True, batch_size=2, tqdm_disable=True).apply(volume.hu)


def test_the_tuned_network_computes_what_the_stock_one_does(tmp_path):
    stock = seeded_unet(labels=5, log2_width=4)
    torch.save(stock.state_dict(), tmp_path / "lobes.pth", _use_new_zipfile_serialization=False)
    tuned = load_unet(SegmenterName.LUNGMASK_LOBES, tmp_path / "lobes.pth", CPU, torch.float32)
    images = torch.rand(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(tuned(images).log_softmax(dim=1), stock(images), atol=1e-4, rtol=1e-4)


def test_the_mask_is_stock_lungmasks(phantom, settings, monkeypatch, capfd):
    lungs = find_lungs(phantom.volume, settings)
    assert capfd.readouterr().out == ""
    stock = stock_labels(phantom.volume, monkeypatch)
    assert lungs.scheme is MaskScheme.LUNGS
    assert dice(lungs.labels, phantom.lobes.labels) > 0.9
    assert min(dice(lungs.labels == side, stock == side) for side in (1, 2)) > 0.999


def test_each_detail_gives_its_part_of_the_whole_mask(settings):
    volume = make_phantom(spacing_mm=(5.0, 2.0, 2.0), noise_hu=10).volume
    run, masks, counts = [], {}, {}
    load_unet(settings.name, settings.weights, CPU, torch.float32).register_forward_pre_hook(
        lambda _, inputs: run.extend(range(len(inputs[0])))
    )
    for detail in MaskDetail:
        run.clear()
        masks[detail], counts[detail] = find_lungs(volume, replace(settings, detail=detail)), len(run)
    rough, box, side_boxes, whole = (mask.labels for mask in masks.values())
    assert bounding_box(box) == bounding_box(whole)
    assert all(bounding_box(side_boxes == side) == bounding_box(whole == side) for side in (1, 2))
    assert min(dice(labels == side, whole == side) for labels in (rough, box) for side in (1, 2)) > 0.9
    assert counts[MaskDetail.ROUGH] < counts[MaskDetail.BOX] < counts[MaskDetail.EVERY_SLICE]
    assert masks[MaskDetail.BOX].warnings == masks[MaskDetail.EVERY_SLICE].warnings


@pytest.mark.parametrize("detail", [MaskDetail.ROUGH, MaskDetail.BOX])
@pytest.mark.parametrize("kept", [np.s_[10:, :, :], np.s_[:21, :, :]])
def test_the_search_still_refuses_lungs_that_are_cut_off(phantom, settings, detail, kept):
    with pytest.raises(ScanRefusedError) as refusal:
        find_lungs(cut(phantom.volume, kept), replace(settings, detail=detail))
    assert refusal.value.reason is Reason.LUNGS_CUT_OFF


def test_bfloat16_gives_the_same_mask(phantom, settings, monkeypatch):
    volume = cut(phantom.volume, np.s_[12:16, :, :])
    with bfloat16_products(CPU), monkeypatch.context() as patch:
        patch.setattr("lungevaty.segmentation.lungmask_network._dtype", lambda *_: torch.bfloat16)
        rounded, _ = slices_run(settings, volume)
    assert dice(rounded, slices_run(settings, volume)[0]) > 0.99


def test_workers_share_one_copy_on_a_gpu(phantom, settings):
    volumes = [cut(phantom.volume, np.s_[start : start + 3, :, :]) for start in (10, 16)]
    with WorkerPool(2) as pool:
        results = list(pool.map(as_if_on_a_gpu, volumes, [settings] * 2))
    for volume, (labels, own_copies) in zip(volumes, results, strict=True):
        assert own_copies == 0
        assert dice(labels, slices_run(settings, volume)[0]) > 0.9999


def test_most_slices_beyond_the_lungs_are_not_run(phantom, settings):
    hu = np.pad(phantom.volume.hu[12:16], ((0, 18), (0, 0), (0, 0)))
    volume = replace(phantom.volume, hu=hu, grid=phantom.volume.grid.subgrid(hu.shape, 0.0, (0.5, 1, 1)))
    labels, count = slices_run(settings, volume)
    assert labels.any(axis=(1, 2)).tolist() == [True] * 4 + [False] * 18
    assert count == 8


def test_thin_slices_are_run_every_2_5_mm(settings, monkeypatch):
    volume = cut(make_phantom(spacing_mm=(1.0, 3.0, 3.0), noise_hu=10).volume, np.s_[150:166, :, :])
    labels, count = slices_run(settings, volume)
    stock = stock_labels(volume, monkeypatch)
    assert count == 7
    assert dice(labels, stock) > 0.99
    assert worst_face_mm(labels, stock, volume.grid) == 0


def test_lobes_come_from_lungmasks_own_cache_and_load_once(phantom, tmp_path, monkeypatch):
    published = LUNGMASK_WEIGHTS[SegmenterName.LUNGMASK_LOBES]
    cached = Path(torch.hub.get_dir()) / "checkpoints" / published.name
    cached.parent.mkdir(parents=True)
    torch.save(lung_finding_unet(labels=5, log2_width=2).state_dict(), cached)
    settings = SegmenterSettings(SegmenterName.LUNGMASK_LOBES, device="cpu")
    with pytest.raises(ModelError, match="published checksum"):
        ensure_weights(settings)
    sha256 = hashlib.sha256(cached.read_bytes()).hexdigest()[:8]
    monkeypatch.setitem(LUNGMASK_WEIGHTS, settings.name, replace(published, sha256=sha256))
    lungs = find_lungs(phantom.volume, settings)
    assert (lungs.scheme, np.unique(lungs.labels).tolist()) == (MaskScheme.LOBES, [0, 1, 5])
    cached.unlink()
    with pytest.raises(ScanRefusedError) as refusal:
        find_lungs(cut(phantom.volume, np.s_[20:, :, :]), settings)
    assert refusal.value.reason is Reason.LUNGS_CUT_OFF


def test_the_addresses_are_lungmasks():
    theirs = import_lungmask().mask.MODEL_URLS
    assert [file.url for file in LUNGMASK_WEIGHTS.values()] == [theirs["R231"][0], theirs["LTRCLobes"][0]]


def test_a_failed_download_names_both_ways_on():
    with pytest.raises(ModelError, match=r"unet_r231.*not be downloaded.*models download.*--segmenter builtin"):
        ensure_weights(SegmenterSettings(SegmenterName.LUNGMASK))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "more than plain"),
        (lambda path: torch.save({"weight": torch.zeros(3)}, path), "does not hold"),
        (lambda path: torch.save(dict(list(torch.load(path).items())[1:]), path), "does not hold"),
        (lambda path: torch.save(seeded_unet(5, 2).state_dict(), path), "2 labels, but .* has 5"),
    ],
)
def test_wrong_weights_are_a_clear_error(phantom, settings, spoil, message):
    spoil(settings.weights)
    with pytest.raises(ModelError, match=message):
        find_lungs(phantom.volume, settings)


def test_the_builtin_segmenter_takes_no_weights(settings):
    with pytest.raises(InputError, match="no weights"):
        segmenter_settings("builtin", settings.weights, "cpu", "auto")
