import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungevaty.training import augmentation
from lungevaty.training.augmentation import HISTOGRAM_KNOTS, Augmentation, Draw, augment, draw, move

ALWAYS = Augmentation(flip=0.5, rotation=1, histogram_shift=1, sharpening=1, noise=1)


@pytest.fixture
def image():
    return torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (1, 1, 20, 24, 30)).astype(np.float32))


def drawn(count, settings=ALWAYS):
    return [draw(settings, np.random.default_rng(seed)) for seed in range(count)]


def test_changes_happen_as_often_as_the_authors_say():
    draws = drawn(2000, Augmentation())
    rates = [np.mean([axis in each.flipped_axes for each in draws]) for axis in range(3)]
    rates += [
        np.mean([getattr(d, n) is not None for d in draws]) for n in ("angles_rad", "levels", "sharpening", "noise")
    ]
    np.testing.assert_allclose(rates, [0.5, 0.5, 0.5, 0.5, 0.75, 0.75, 0.5], atol=0.04)
    assert max(abs(each.angles_rad).max() for each in draws if each.angles_rad is not None) == pytest.approx(0.2, 0.01)


def test_flips_are_exact_and_the_input_is_left_alone(image):
    before = image.clone()
    assert torch.equal(augment(image, [Draw(flipped_axes=(0, 2))]), image.flip(2, 4))
    augment(image, [Draw(noise=(1.0, 0))])
    assert torch.equal(image, before)


def test_rotation_is_rigid_about_the_centre(image):
    angles, centre = np.array([0.2, -0.1, 0.15]), (np.array(image.shape[2:]) - 1) / 2
    matrix = Rotation.from_euler("XYZ", angles).as_matrix()
    expected = ndimage.affine_transform(image[0, 0], matrix, centre - matrix @ centre, order=1, mode="nearest")
    np.testing.assert_allclose(augment(image, [Draw(angles_rad=angles)])[0, 0], expected, atol=1e-4)


def test_the_histogram_shift_is_a_rising_piecewise_line(image):
    levels = drawn(1)[0].levels
    assert (np.diff(levels) >= 0).all()
    np.testing.assert_allclose(
        augment(image, [Draw(levels=levels)]), np.interp(image, HISTOGRAM_KNOTS, levels), atol=1e-5
    )


def test_sharpening_matches_monai_away_from_the_edge(image):
    from monai.transforms import GaussianSharpen

    sigmas, gain = drawn(1)[0].sharpening
    expected = GaussianSharpen(sigmas[0].tolist(), sigmas[1].tolist(), gain)(image[0]).as_tensor()
    inner = np.s_[0, 8:-8, 8:-8, 8:-8]
    torch.testing.assert_close(
        augment(image, [Draw(sharpening=(sigmas, gain))])[0][inner], expected[inner], atol=5e-3, rtol=0
    )


def test_noise_has_the_drawn_strength(image):
    assert (augment(image, [Draw(noise=(0.2, 1))]) - image).std().item() == pytest.approx(0.2, rel=0.03)


def test_labels_go_where_the_image_goes():
    labels = torch.zeros(8, 1, 20, 24, 30, dtype=torch.uint8)
    labels[..., 3:9, 4:10, 18:27] = 11
    moved, images = move(labels, drawn(8)), move(labels / 11, drawn(8))
    assert moved.unique().tolist() == [0, 11]
    assert images[moved == 11].min() >= 1 / 8  # the nearest voxel has at least this weight
    assert ((images > 0.5) != (moved == 11)).sum() < 0.1 * (moved == 11).sum()


def test_a_scan_changes_alike_alone_and_in_the_groups_that_a_gpu_takes(image, monkeypatch):
    images, draws = image * torch.linspace(0.2, 1, 6).view(-1, 1, 1, 1, 1), drawn(6, Augmentation())
    alone = torch.cat([augment(one[None], [each]) for one, each in zip(images, draws, strict=True)])
    monkeypatch.setattr(augmentation, "CPU_GROUP_VOXELS", 10**9)
    torch.testing.assert_close(augment(images, draws), alone, atol=1e-4, rtol=0)
    monkeypatch.setattr(augmentation, "CPU_GROUP_VOXELS", 1)
    torch.testing.assert_close(augment(images, draws), alone, atol=0, rtol=0)
