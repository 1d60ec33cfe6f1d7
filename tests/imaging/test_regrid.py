from itertools import permutations

import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation

from lungevaty.core.geometry import Grid
from lungevaty.core.volume import Volume
from lungevaty.imaging.regrid import regrid, upright
from tests.support.exports import stored_as

GRID = Grid.canonical((9, 11, 13), (2.5, 1.0, 1.5), (-4.0, 7.0, 20.0))
VALUES = np.random.default_rng(0).integers(1, 1000, GRID.shape, dtype=np.int16)


@pytest.mark.parametrize("axes", list(permutations(range(3))))
@pytest.mark.parametrize("flips", [(), (1,), (0, 1, 2)])
def test_flips_and_permutations_are_exact(axes, flips):
    stored = stored_as(Volume(VALUES, GRID), axes, flips)
    assert upright(stored.grid).matches(GRID)
    np.testing.assert_array_equal(regrid(stored.hu, stored.grid, GRID, 1), VALUES, strict=True)


def itk_image(array, grid):
    image = SimpleITK.GetImageFromArray(array.T.astype(np.float32))
    image.SetSpacing(grid.spacing_mm)
    image.SetOrigin(grid.affine[:3, 3])
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm).ravel())
    return image


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("degrees", [0, 12])
def test_resampling_agrees_with_itk_inside_and_beyond_the_source(order, degrees):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xz", [degrees, -degrees], degrees=True).as_matrix()
    target = GRID.subgrid((20, 8, 15), (-2.13, 12.31, -1.27), (0.61, -1.73, 1.1))
    target = Grid(target.shape, turn @ target.affine)
    method = [SimpleITK.sitkNearestNeighbor, SimpleITK.sitkLinear][order]
    expected = SimpleITK.Resample(
        itk_image(VALUES, GRID), itk_image(np.zeros(target.shape), target), interpolator=method
    )
    expected = SimpleITK.GetArrayFromImage(expected).T
    assert 0.1 < np.mean(expected == 0) < 0.9
    np.testing.assert_allclose(regrid(VALUES, GRID, target, order), expected, atol=1e-3)


def test_extending_repeats_the_edge():
    wider = GRID.subgrid((13, 11, 13), (-2, 0, 0))
    expected = np.pad(VALUES, [(2, 2), (0, 0), (0, 0)], "edge")
    np.testing.assert_array_equal(regrid(VALUES, GRID, wider, 0, extend=True), expected)
