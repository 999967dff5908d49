"""Kept regions, sweeps, animations and grids, with a model whose edits are known."""

import dataclasses
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image, ImageSequence
from stripes import unfitted_model

import causalgan_jax as cg
from causalgan_jax import sheets
from causalgan_jax.labels.kinds import Binary, Continuous
from causalgan_jax.queries.grids import grid

SIDE = 32


@dataclasses.dataclass(frozen=True)
class Lamp(cg.ImageModel):
    """Each unit of the dose makes every pixel one level brighter."""

    shape: tuple = (SIDE, SIDE, 1)
    labels, jittable = ("dose",), False

    def sample_latent(self, weights, keys):
        return np.zeros((len(keys), *self.shape), np.float32)

    def decode(self, weights, latent, labels):
        return latent + (labels[:, 0, None, None, None] - 50) / 127.5

    def abduct(self, weights, images, labels, keys):
        return images - (labels[:, 0, None, None, None] - 50) / 127.5

    def read_labels(self, weights, images):
        return np.full((len(images), 1), 50, np.float32)


@pytest.fixture(scope="module")
def model():
    return unfitted_model("dose -> b", (Continuous("dose", 50, 10, 0, 100), Binary("b")), Lamp())


def noise(*shape):
    return np.random.default_rng(0).integers(60, 160, shape, np.uint8)


def box(shape, rows, columns):
    mask = np.zeros(shape, bool)
    mask[slice(*rows), slice(*columns)] = True
    return mask


def test_a_region_stays_and_the_edit_fades_in_around_it(model):
    photos, mask = noise(2, SIDE, SIDE, 1), box((SIDE, SIDE), (0, SIDE), (0, 8))
    edited = cg.counterfactual(model, cg.encode(model, photos), {"dose": 80}, keep=mask)
    assert ((np.asarray(edited.images, int) - photos)[..., 0] == [0] * 9 + [15] + [30] * 22).all()
    darker = cg.counterfactual(model, edited[::-1], {"dose": 20})
    assert ((np.asarray(darker.images, int) - photos[::-1])[..., 0] == [0] * 9 + [-15] + [-30] * 22).all()
    np.testing.assert_array_equal(cg.counterfactual(model, edited, {"dose": 50}, keep=mask).images, photos)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [({"fit": "pad"}, (75, 131)), ({"fit": "crop"}, (131, 75)), ({"crop": 50}, (70, 81)), ({"fit": "pad"}, (19, 23))],
)
def test_a_thin_line_on_the_photograph_stays_in_every_output(model, settings, shape, tmp_path):
    model, photo = model.replace(**settings), noise(*shape)
    mask = np.eye(*shape, dtype=bool)
    Image.fromarray(photo).save(tmp_path / "photo.png")
    edited = cg.counterfactual(model, cg.encode(model, [tmp_path / "photo.png", photo]), {"dose": 80}, keep=mask)
    again = cg.counterfactual(model, edited, {"dose": 90})
    again.save(tmp_path / "out")
    saved = [Image.open(path).copy() for path in (tmp_path / "out" / "images").glob("*.png")]
    assert len(saved) == 2
    for image in map(np.asarray, [*edited.at_full_size(model), *saved]):
        np.testing.assert_array_equal(image[mask], photo[mask])
        assert (image != photo).mean() > 0.15


def test_a_region_keeps_an_earlier_edit_and_leaves_no_seam_at_full_size(model):
    photo = np.full((256, 256), 100, np.uint8)
    left, top = box(photo.shape, (0, 256), (0, 61)), box(photo.shape, (0, 99), (0, 256))
    first = cg.counterfactual(model, cg.encode(model, [photo]), {"dose": 80}, keep=left)
    second = cg.counterfactual(model, first, {"dose": 20}, keep=top)
    old, new = (np.asarray(samples.at_full_size(model)[0], int) for samples in (first, second))
    np.testing.assert_array_equal(new[left | top], old[left | top])
    assert [new[0, 0], new[-1, 0], new[0, -1], new[-1, -1]] == [100, 100, 130, 70]
    assert max(np.abs(np.diff(new, axis=axis)).max() for axis in (0, 1)) <= 5  # without the fade, 60


def test_every_form_of_a_mask_keeps_the_same_pixels(model, tmp_path):
    before, mask = cg.encode(model, noise(2, 40, 48, 1)), box((40, 48), (3, 9), (10, 30))
    grey = Image.fromarray(np.uint8(255) * mask)
    grey.save(tmp_path / "mask.png")
    layer = Image.new("RGBA", grey.size)
    layer.putalpha(grey)

    def edited(keep):
        return np.asarray(cg.counterfactual(model, before, {"dose": 80}, keep=keep).images)

    expected = edited(mask)
    images = [grey, grey.convert("1"), grey.convert("P"), grey.convert("RGBA"), layer, tmp_path / "mask.png"]
    for keep in [*images, mask.astype(float), mask[..., None], np.stack([mask, mask]), [grey, str(images[-1])]]:
        np.testing.assert_array_equal(edited(keep), expected)
    each = edited([np.ones((SIDE, SIDE), bool), np.zeros_like(mask)])
    assert (each[0] == before.images[0]).all() and (each[1] == np.asarray(before.images)[1] + 30).all()


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (np.ones((48, 40), bool), "40 wide and 48 high.*32 x 32, or the photograph's 48 x 40"),
        ([np.ones((40, 48), bool)] * 3, "3 masks for 2 images"),
        (np.full((40, 48), 0.3), "fractions"),
        ("nowhere.png", "nowhere.png cannot be read"),
        (True, r"shape \(\)"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(model, keep, message):
    with pytest.raises(cg.QueryError, match=message):
        cg.counterfactual(model, cg.encode(model, noise(2, 40, 48, 1)), {"dose": 80}, keep=keep)


@pytest.mark.slow
def test_regions_are_kept_under_jit(model):
    @dataclasses.dataclass(frozen=True)
    class Traceable(Lamp):
        jittable = True

    model, photos = model.replace(image_model=Traceable()), noise(2, SIDE, SIDE, 1)
    left = box((SIDE, SIDE), (0, SIDE), (0, 8))
    first = cg.counterfactual(model, cg.encode(model, photos), {"dose": 80}, keep=left)
    second = jax.jit(lambda samples: cg.counterfactual(model, samples, {"dose": 20}, keep=left.T))(first)
    change = np.asarray(second.images, int) - photos
    assert change[0, [0, -1, 0, -1], [0, 0, -1, -1], 0].tolist() == [0, 0, 30, -30]


def test_a_sweep_is_one_individual_and_saves_as_an_animation_of_its_own_size(model, tmp_path):
    photo = np.tile(np.arange(60, 124, dtype=np.uint8), (64, 1))
    Image.fromarray(photo).save(tmp_path / "photo.png")
    for given in (photo, photo[None], Image.fromarray(photo), tmp_path / "photo.png", cg.encode(model, [photo])):
        strip = cg.sweep(model, given, "dose", range(30, 71, 20))
        assert strip.labels["dose"].tolist() == [30, 50, 70] and len(np.unique(strip.label_noise, axis=0)) == 1
        strip.save(tmp_path / "dose.gif")
        with Image.open(tmp_path / "dose.gif") as animation:
            frames = [np.asarray(frame.convert("L"), int) for frame in ImageSequence.Iterator(animation)]
        np.testing.assert_allclose(frames, [photo - 20, photo, photo + 20], atol=1)


def test_unchanged_pixels_do_not_flicker_in_a_colour_animation(model, tmp_path):
    model, mask = model.replace(image_model=Lamp((SIDE, SIDE, 3))), box((SIDE, SIDE), (0, 16), (0, SIDE))
    one = cg.counterfactual(model, cg.encode(model, noise(1, SIDE, SIDE, 3)), {}, keep=mask)
    cg.sweep(model, one, "dose", [10, 90]).save(tmp_path / "dose.gif")
    with Image.open(tmp_path / "dose.gif") as animation:
        dark, bright = (np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(animation))
    assert (dark == bright)[mask].all() and (bright - dark)[20:].mean() == pytest.approx(80, abs=3)


def test_what_is_no_sweep_or_animation_is_refused(model, tmp_path):
    two = cg.encode(model, [noise(40, 40), noise(50, 50)])
    for values in (30, "30", [], [[30, 50]]):
        with pytest.raises(cg.QueryError, match="flat list"):
            cg.sweep(model, two[0], "dose", values)
    with pytest.raises(cg.QueryError, match="these are 2"):
        cg.sweep(model, two, "dose", [30, 50])
    with pytest.raises(cg.QueryError, match="differ in size"):
        two.save(tmp_path / "two.gif")
    Image.new("L", (3, 3)).save(tmp_path / "mine.gif")
    with pytest.raises(cg.RunError, match="not written by causalgan"):
        two[0].save(tmp_path / "mine.gif")


def test_a_grid_shows_samples_arrays_and_images_alike(model):
    photos = noise(3, SIDE, SIDE, 1)
    expected = grid({"a": cg.encode(model, photos)})
    np.testing.assert_array_equal(np.asarray(expected)[22:86:2, 2:66:2, :1], photos[0])
    for row in (photos, photos[..., 0], photos / 127.5 - 1, list(photos), list(map(sheets.picture, photos))):
        assert grid({"a": row}) == expected
    wide = np.asarray(grid({"": Image.new("L", (2048, 1024))}))
    assert (wide == 0).all(2).sum() == 512 * 256


def test_difference_maps_are_signed_and_share_one_stated_scale(monkeypatch):
    scales, draw = [], sheets.with_colour_bar
    monkeypatch.setattr(sheets, "with_colour_bar", lambda image, scale: scales.append(scale) or draw(image, scale))

    def flat(*colours):
        return [Image.new("RGB", (64, 64), colour) for colour in colours]

    rows = {"a": flat((99, 99, 99)), "b": flat((59, 119, 119), (99, 99, 99)), "c": flat((119, 119, 119))}
    sheet = np.asarray(grid(rows, differences=True))
    blue, grey, red = sheets.DIVERGING
    # A row and its caption are 86 pixels high.
    np.testing.assert_array_equal(sheet[[220, 220, 400], [30, 100, 30]], [blue, grey, (grey + red) / 2])
    assert scales == ["-40 to +40 of 255"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": noise(2, 8, 8)}, "two rows"),
        ({"a": noise(2, 8, 8), "b": noise(3, 8, 8)}, "'b' cannot be compared"),
        ({"a": noise(2, 8, 8), "b": noise(2, 9, 9)}, "'b' cannot be compared"),
        ({"a": noise(2, 8, 8).astype(float)}, "floats from -1 to 1"),
        ({"a": None}, "give PIL images"),
        ({"a": []}, "no images"),
    ],
)
def test_rows_that_cannot_be_shown_are_refused(rows, message):
    with pytest.raises(cg.QueryError, match=message):
        grid(rows, differences=True)


def test_the_guide_runs_as_it_stands(tiny_run, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "guides" / "figures.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(tiny_run)
    names = {}
    exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", guide)), names)
    np.testing.assert_array_equal(names["kept"].images[:, :8], names["s"].images[:, :8])
    assert {path.name for path in tmp_path.glob("*.*")} == {"strip.png", "smiling.gif", "changes.png"}
