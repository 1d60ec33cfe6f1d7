import numpy as np
import pytest

from lungevaty.core.anatomy import Lobe
from lungevaty.core.geometry import bounding_box
from lungevaty.demo.phantom import Nodule, make_phantom

COARSE = (5.0, 6.0, 6.0)


@pytest.mark.parametrize("spacing_mm", [COARSE, (2.5, 3.0, 4.0)])
def test_the_lungs_are_of_real_size_at_any_spacing(spacing_mm):
    phantom = make_phantom(1, spacing_mm=spacing_mm)
    labels, grid = phantom.lobes.labels, phantom.volume.grid
    lobes_ml = np.bincount(labels.ravel())[1:] * grid.voxel_ml
    assert len(lobes_ml) == len(Lobe)
    assert lobes_ml.min() > 300
    assert 3000 < lobes_ml.sum() < 6000
    assert all(side.start > 0 and side.stop < size for side, size in zip(bounding_box(labels), grid.shape, strict=True))
    assert np.median(phantom.volume.hu[labels > 0]) == pytest.approx(-850, abs=10)


def test_left_lobes_lie_on_the_patients_left():
    phantom = make_phantom(spacing_mm=COARSE)
    for lobe in Lobe:
        left_mm = phantom.volume.grid.to_patient(np.argwhere(phantom.lobes.labels == lobe))[:, 0]
        assert ((left_mm > 0) == lobe.name.startswith("LEFT")).all()


@pytest.mark.parametrize("lobe", Lobe)
def test_only_the_malignant_nodule_is_marked_and_it_lies_in_its_lobe(lobe):
    nodules = [Nodule(Lobe.LEFT_UPPER, 6, malignant=False), Nodule(lobe, 14)]
    phantom = make_phantom(lobe, spacing_mm=COARSE, nodules=nodules)
    assert phantom.nodules.sum() * phantom.volume.grid.voxel_ml == pytest.approx(4 / 3 * np.pi * 1.4**3, rel=0.2)
    assert np.mean(phantom.lobes.labels[phantom.nodules] == lobe) > 0.9
    assert np.median(phantom.volume.hu[phantom.nodules]) > -100


def test_another_visit_changes_the_noise_and_not_the_anatomy():
    first, again, later = (make_phantom(3, spacing_mm=COARSE, visit=visit) for visit in (0, 0, 1))
    assert np.array_equal(first.volume.hu, again.volume.hu)
    assert np.array_equal(first.lobes.labels, later.lobes.labels)
    assert 20 < np.std(first.volume.hu - later.volume.hu) < 30
