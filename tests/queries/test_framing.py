"""Photographs of any size, in and out."""

import numpy as np
import pytest
from PIL import Image

import causalgan_jax as cg
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.data.images.windows import LOW_DEPTH, Window
from causalgan_jax.model.framing import at_full_size, framed, framed_all, photo_format


@pytest.fixture
def cropping(tiny_model):
    return tiny_model.replace(fit="crop")


@pytest.fixture
def padding(tiny_model):
    return tiny_model.replace(fit="pad")


def noise(height, width):
    return np.random.default_rng(0).integers(60, 180, (height, width, 3), np.uint8)


def test_encode_takes_arrays_images_and_paths_of_any_sizes(cropping, tmp_path):
    Image.new("RGB", (31, 90), (3, 3, 3)).save(tmp_path / "tall.png")
    photos = [np.full((50, 40, 3), 1, np.uint8), Image.new("L", (9, 7), 2), tmp_path / "tall.png"]
    photos += [str(tmp_path / "tall.png"), np.full((20, 30), 4, np.uint8), np.full((16, 16, 3), 5, np.uint8)]
    images = np.asarray(cg.encode(cropping, photos).images)
    assert [np.unique(image).tolist() for image in images] == [[1], [2], [3], [3], [4], [5]]


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        ([], "no photos"),
        ("me.png", "give a list"),
        (Image.new("L", (4, 4)), "give a list"),
        ([noise(8, 8), noise(9, 9) / 255], "Photo 1 is float64"),
        ([None], "Photo 0 is object"),
        (["nowhere.png"], "nowhere.png cannot be read"),
    ],
)
def test_what_is_no_list_of_photographs_is_named(tiny_model, photos, message):
    with pytest.raises(cg.CausalGanError, match=message):
        cg.encode(tiny_model, photos)


@pytest.mark.parametrize(
    ("source_side", "side", "crop"), [(178, 178, 148), (178, 1780, 1480), (178, 64, 148), (None, 1780, 148)]
)
def test_a_larger_photograph_is_cropped_in_proportion(tiny_model, source_side, side, crop):
    model = tiny_model.replace(crop=148, source_side=source_side)
    assert photo_format(model, Image.new("L", (side, side + 40)))["crop"] == crop


def test_a_change_lands_on_its_own_place_and_every_other_pixel_stays(cropping):
    photo = Image.fromarray(noise(480, 320))
    before = framed(cropping, photo)
    np.testing.assert_array_equal(at_full_size(cropping, photo, before, before), photo)
    after = before.copy()
    after[8:14, 2:8] = 240
    edited = np.array(at_full_size(cropping, photo, before, after))
    # A small pixel is 20 large ones, and the square starts at row 80. The old grain is gone, too.
    np.testing.assert_allclose(edited[280:320, 80:120], 240, atol=6)
    edited[180:400, :220] = np.asarray(photo)[180:400, :220]
    np.testing.assert_array_equal(edited, photo)


def test_a_change_that_reaches_the_crops_edge_leaves_no_seam(cropping):
    before = np.full((64, 64, 3), 100, np.uint8)
    edited = np.asarray(at_full_size(cropping, Image.new("L", (256, 400), 100), before, before + 80), int)
    assert (edited[:72] == 100).all() and (edited[100:300] == 180).all()
    assert np.abs(np.diff(edited, axis=0)).max() <= 10


@pytest.mark.parametrize("shape", [(180, 320), (320, 181), (5, 9), (16, 11), (100, 4200)])
def test_a_whole_picture_takes_a_change_up_to_its_edges_and_none_from_its_padding(padding, shape):
    photo = Image.new("RGB", shape[::-1], (100, 100, 100))
    before = framed(padding, photo)
    after = np.where(before > 0, before + 60, 255)
    np.testing.assert_allclose(at_full_size(padding, photo, before, after), np.full((*shape, 3), 160), atol=1)


def test_a_change_in_the_corner_of_a_whole_picture_lands_there(padding):
    photo = Image.fromarray(noise(160, 320))
    before = framed(padding, photo)
    np.testing.assert_array_equal(at_full_size(padding, photo, before, before), photo)
    after = before.copy()
    after[4:8, :4] += 80  # the picture fills the rows 4 to 11
    edited = np.array(at_full_size(padding, photo, before, after))
    np.testing.assert_allclose(edited[:40, :40], 200, atol=12)
    edited[:140, :140] = np.asarray(photo)[:140, :140]
    np.testing.assert_array_equal(edited, photo)


def test_a_model_of_masks_scales_new_masks_but_not_its_own_samples(tiny_model):
    model, photos = tiny_model.replace(window=Window((0, 1), LOW_DEPTH)), np.ones((2, 16, 16, 3), np.uint8)
    photos[1, 0] = 200
    for given in (photos, list(photos), list(map(Image.fromarray, photos))):
        np.testing.assert_array_equal(framed_all(model, given), [255 * photos[0], photos[1]])


def test_fields_act_on_the_photographs_own_detail(cropping):
    small, _, channels = cropping.image_model.shape
    stripes = np.broadcast_to(np.uint8([80, 160] * 128)[:, None], (256, 256, channels))
    photo = Image.fromarray(np.ascontiguousarray(stripes))
    zeros = np.zeros((1, 4, 4, 1), np.float32)
    halving = Fields(zeros.repeat(2, -1), zeros + np.float32(np.log(0.5)), zeros, zeros)
    before = np.full((small, small, channels), 120, np.uint8)
    edited = np.atleast_3d(at_full_size(cropping, photo, before, before // 2, halving))
    np.testing.assert_allclose(edited[120:136, 120:136], stripes[120:136, 120:136] // 2, atol=1)
