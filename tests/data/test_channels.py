"""TIFF files, deep colour and microscopy's channels, against the arrays from which the files were written."""

import io
import json
import zipfile

import imagecodecs
import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from causalgan_jax.data.images import tiff
from causalgan_jax.data.images.decoding import open_photograph, to_8_bits
from causalgan_jax.data.images.windows import HIGH_DEPTH, Window, describe_window, window_from_json
from causalgan_jax.errors import DataError
from causalgan_jax.model.migrations.header import current_window

SIDE = 24
# Five stains. Each has enough black and white pixels that an automatic window spans them.
STAINS = np.random.default_rng(0).integers(-4, 260, (5, SIDE, SIDE)).clip(0, 255).astype(np.uint8)
RGB = np.dstack(STAINS[:3])
DEEP = STAINS.astype(np.uint16) * 16  # 12 bits
LIMITS = (0, 4080)


def written(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def by_pillow(image, kind="TIFF", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def read(content, **window):
    return np.asarray(open_photograph(io.BytesIO(content), Window(**window)))


@pytest.fixture
def prepared(load, tmp_path):
    """The images of a data set that holds this file twice."""

    def prepared(content, **settings):
        (tmp_path / "cells").mkdir(exist_ok=True)
        for name in "ab":
            (tmp_path / "cells" / f"{name}.tif").write_bytes(content)
        frame = pd.DataFrame({"file": ["a.tif", "b.tif"], "x": [0, 1]})
        return load(["x"], frame=frame, images=tmp_path / "cells", size=SIDE, **settings).images

    return prepared


COLOUR = {
    "16-bit PNG": imagecodecs.png_encode(np.dstack(DEEP[:3])),
    "opaque 16-bit PNG": imagecodecs.png_encode(np.dstack([*DEEP[:3], np.full_like(DEEP[0], 65535)])),
    "16 bits": written(np.dstack(DEEP[:3]), photometric="rgb"),
    "big-endian LZW": written(np.dstack(DEEP[:3]), photometric="rgb", byteorder=">", compression="lzw"),
    "planar": written(DEEP[:3], photometric="rgb", planarconfig="separate"),
    "planar 8 bits": written(STAINS[:3], photometric="rgb", planarconfig="separate"),
    "tiled BigTIFF": written(np.dstack(DEEP[:3]), photometric="rgb", tile=(16, 16), bigtiff=True, compression="zstd"),
    "float64": written(RGB / 7 - 3, photometric="rgb"),
    "ImageJ": written(DEEP[:3], imagej=True, metadata={"axes": "CYX"}),
    "OME": written(DEEP[:3], ome=True, photometric="minisblack", metadata={"axes": "CYX"}),
    "bands": written(np.dstack(DEEP[:3]).astype(np.int16), photometric="minisblack", planarconfig="contig"),
    "padded": written(np.dstack(STAINS[:4]), photometric="rgb", extrasamples=["unspecified"]),
}


@pytest.mark.parametrize("name", COLOUR)
def test_three_channels_train_as_they_are_and_a_later_photograph_is_read_alike(name, prepared):
    images = prepared(COLOUR[name])
    np.testing.assert_array_equal(images.pixels[0], RGB)
    stored = window_from_json(json.loads(json.dumps(images.window._asdict())))
    assert stored == images.window
    np.testing.assert_array_equal(open_photograph(io.BytesIO(COLOUR[name]), stored), RGB)


def test_a_given_window_is_applied_to_deep_colour(prepared):
    images = prepared(COLOUR["16-bit PNG"], window="0..2040")
    np.testing.assert_array_equal(images.pixels[0], (2 * RGB.astype(int)).clip(0, 255))


GREY = {
    "white is zero": written(4080 - DEEP[0], photometric="miniswhite"),
    "white is zero, 8 bits": written(255 - STAINS[0], photometric="miniswhite"),
    "white is zero, floats": written(1 - STAINS[0] / np.float32(255), photometric="miniswhite"),
    "float64": written(STAINS[0] / 255),
    "float16": written(STAINS[0].astype(np.float16)),
    "int8": written((STAINS[0] - 128.0).astype(np.int8)),
    "uint32": written(STAINS[0].astype(np.uint32) << 24),
    "int64": written(STAINS[0].astype(np.int64)),
    "grey PNG with alpha": imagecodecs.png_encode(np.dstack([DEEP[0], np.full_like(DEEP[0], 65535)])),
}


@pytest.mark.parametrize("name", GREY)
def test_one_channel_is_grey_in_any_type_and_polarity(name, prepared):
    np.testing.assert_array_equal(prepared(GREY[name]).pixels[0], STAINS[0, ..., None])


@pytest.mark.parametrize("stains", [STAINS, DEEP], ids=["8 bits", "16 bits"])
def test_two_channels_are_red_and_green(stains, prepared):
    pixels = prepared(written(stains[:2], imagej=True, metadata={"axes": "CYX"})).pixels[0]
    np.testing.assert_array_equal(pixels, RGB * [1, 1, 0])


def test_a_faint_stain_gets_a_window_of_its_own_and_a_dimmer_one_does_not(prepared):
    gains = np.uint16([200, 100, 1])
    content = written(RGB * gains, photometric="rgb")
    images = prepared(content)
    np.testing.assert_allclose(images.pixels[0], RGB * [1, 0.5, 1], atol=0.51)
    assert "0..51000 in red, 0..51000 in green, 0..255 in blue" in describe_window(images.window)[0]
    np.testing.assert_array_equal(open_photograph(io.BytesIO(content), images.window), images.pixels[0])


MANY = {
    "ImageJ": written(DEEP, imagej=True, metadata={"axes": "CYX"}),
    "bands": written(np.dstack(STAINS), photometric="minisblack", planarconfig="contig"),
    "an array, channels first": written(DEEP),
    "an array, channels last": written(np.dstack(DEEP)),
    "saved as RGBA": written(np.dstack([*STAINS[:3], STAINS[3] // 8]), photometric="rgb"),
    "saved as deep RGBA": written(np.dstack(DEEP[:4]), photometric="rgb"),
    "saved as an RGBA PNG": by_pillow(Image.fromarray(np.dstack(STAINS[:4]) // np.uint8([1, 1, 1, 2])), "PNG"),
    "saved as a deep RGBA PNG": imagecodecs.png_encode(np.dstack(DEEP[:4])),
}


@pytest.mark.parametrize("name", MANY)
def test_of_more_than_three_channels_the_user_chooses(name, prepared):
    with pytest.raises(DataError, match=r"'a\.tif' .* set data\.use_channels"):
        prepared(MANY[name])
    images = prepared(MANY[name], use_channels="2, 0,1")
    np.testing.assert_array_equal(images.pixels[0], np.dstack(STAINS[[2, 0, 1]]))
    assert describe_window(images.window)[0] == "Channels: 2 as red, 0 as green, 1 as blue"
    photo = open_photograph(io.BytesIO(MANY[name]), images.window)
    np.testing.assert_array_equal(to_8_bits(photo, images.window), images.pixels[0])
    np.testing.assert_array_equal(prepared(MANY[name], use_channels="1").pixels[0], STAINS[1, ..., None])
    with pytest.raises(DataError, match="asks for channel 7"):
        prepared(MANY[name], use_channels="0,7")


@pytest.mark.parametrize("setting", ["0,1,2,3", "-1", "red", "0 1", "1.5"])
def test_a_choice_of_channels_that_cannot_be_read(setting, prepared):
    with pytest.raises(DataError, match="give one to three channels"):
        prepared(MANY["ImageJ"], use_channels=setting)


def test_an_array_with_a_fourth_stain_is_treated_as_a_file_is(load):
    stains = np.dstack([*STAINS[:3], STAINS[3] // 8])
    given = {"frame": pd.DataFrame({"x": [0, 1]}), "array": np.stack([stains] * 2), "size": SIDE}
    with pytest.raises(DataError, match=r"An image of the array .* set data\.use_channels"):
        load(["x"], **given)
    images = load(["x"], **given, use_channels="3,0").images
    np.testing.assert_array_equal(images.pixels[0], stains[..., [3, 0, 0]] * [1, 1, 0])
    np.testing.assert_array_equal(to_8_bits(Image.fromarray(stains), images.window), images.pixels[0])


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_a_cutout_is_shown_on_white(kind, depth):
    opacity = np.linspace(-1, 2, SIDE).clip(0, 1)[:, None] * np.ones((SIDE, SIDE, 1))
    colours = RGB / 255 * (opacity if kind == "assocalpha" else 1)
    values = np.rint(np.dstack([colours, opacity]) * np.iinfo(depth).max).astype(depth)
    shown = read(written(values, photometric="rgb", extrasamples=[kind]))
    np.testing.assert_allclose(shown, RGB * opacity + 255 * (1 - opacity), atol=2)


def test_smoke_is_transparency_if_it_has_one_colour_or_the_user_says_so():
    haze = STAINS[3, ..., None] // 2
    black = by_pillow(Image.fromarray(np.dstack([0 * RGB, haze])), "PNG")
    np.testing.assert_allclose(read(black), 255 - haze * [1, 1, 1], atol=1)
    coloured = by_pillow(Image.fromarray(np.dstack([RGB, haze])), "PNG")
    np.testing.assert_allclose(read(coloured, channels="rgba"), RGB * (haze / 255) + 255 - haze, atol=1)


def test_a_slice_keeps_its_channels_and_a_series_of_volumes_is_refused():
    volume = np.stack([0 * DEEP[:3], DEEP[:3], 0 * DEEP[:3]])
    content = written(volume, imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(DataError, match="a volume of 3 frames"):
        read(content)
    np.testing.assert_array_equal(read(content, limits=LIMITS, slice="middle"), RGB)
    np.testing.assert_array_equal(read(COLOUR["ImageJ"], limits=LIMITS, slice="middle"), RGB)
    with pytest.raises(DataError, match="a series of volumes"):
        read(written(np.stack([volume] * 2), imagej=True, metadata={"axes": "TZCYX"}), slice="middle")


def test_pages_that_were_appended_one_by_one_are_frames():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        for stain in STAINS:
            writer.write(stain)
    np.testing.assert_array_equal(read(file.getvalue(), slice="3"), STAINS[3])


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits", "tiff_adobe_deflate", "jpeg", "group4"])
def test_an_ordinary_tiff_looks_as_in_pillow(compression):
    modes = {"jpeg": ["L", "RGB", "YCbCr", "CMYK"], "group4": ["1"]}.get(compression, ["1", "L", "P", "RGB", "CMYK"])
    for mode in modes:
        content = by_pillow(Image.fromarray(RGB).convert(mode), compression=compression)
        expected = Image.open(io.BytesIO(content)).convert("L" if mode in "1L" else "RGB")
        np.testing.assert_allclose(read(content), expected, atol=2 if compression == "jpeg" else 0)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_colour_is_turned_upright_as_pillow_turns_8_bits(orientation):
    tags = [(274, "H", 1, orientation)]
    shallow = written(RGB[:8], photometric="rgb", extratags=tags)
    deep = written(RGB[:8] * np.uint16(257), photometric="rgb", extratags=tags)
    for content in (shallow, deep):
        np.testing.assert_array_equal(read(content), Image.open(io.BytesIO(shallow)))


@pytest.mark.parametrize(
    "stored",
    [
        {"limits": [0, 4080]},  # formats 1 and 2
        {"limits": [0, 4080], "units": HIGH_DEPTH, "slice": "", "legacy": False},  # format 3
        {"limits": [0, 4080], "channels": [], "channel_limits": [], "legacy": True, "legacy_colour": True},  # rewritten
    ],
)
def test_an_earlier_model_sees_photographs_at_the_brightness_it_was_trained_on(stored):
    window = window_from_json(current_window(stored))
    for name in ("16-bit PNG", "16 bits"):
        np.testing.assert_allclose(open_photograph(io.BytesIO(COLOUR[name]), window), RGB // 16, atol=1)
    np.testing.assert_array_equal(open_photograph(io.BytesIO(written(DEEP[0])), window), STAINS[0])
    assert "0..4080 in grey, 0..65535 in red" in describe_window(window)[0]

    faint = Image.fromarray(np.dstack([RGB, STAINS[3] // 4]))
    on_white = Image.alpha_composite(Image.new("RGBA", faint.size, "white"), faint).convert("RGB")
    np.testing.assert_array_equal(to_8_bits(faint, window), on_white)


@pytest.mark.parametrize("flags", [{}, {"legacy": False, "legacy_colour": False}])
def test_the_migration_leaves_a_window_of_the_present_kind_alone(flags):
    window = Window(LIMITS, HIGH_DEPTH, channels=(0, 2))
    assert window_from_json(current_window(json.loads(json.dumps(window._asdict() | flags)))) == window


def test_a_stack_that_is_cut_short_or_too_large_is_refused(monkeypatch):
    with pytest.raises(DataError, match="cut short"):
        read(COLOUR["ImageJ"][: len(COLOUR["ImageJ"]) // 2])
    monkeypatch.setattr(tiff, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(DataError, match="unpacks to more than"):
        read(COLOUR["ImageJ"])


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["16-bit PNG", "big-endian LZW", "ImageJ"]), st.integers(0, 300), st.binary(max_size=3))
def test_a_damaged_file_gives_pixels_or_a_data_error(name, at, noise):
    try:
        assert read(COLOUR[name][:at] + noise + COLOUR[name][at + len(noise) :]).dtype == np.uint8
    except DataError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("cells", [["a.png", "b.HEIC"], ["a", "b"]])
def test_a_format_that_is_not_read_is_named_until_the_file_is_converted(cells, load, paint, tmp_path):
    folder, frame = paint(tmp_path / "photos", {"a.png": 1}), pd.DataFrame({"file": cells, "x": [0, 1]})
    (folder / "b.HEIC").write_bytes(b"\0\0\0\x1cftypheic")
    (folder / "unused.gif").write_bytes(b"GIF89a")
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    for images in (folder, tmp_path / "photos.zip"):
        with pytest.raises(DataError, match=r"1 of the 2 images .* 'b\.HEIC'.* not read \(HEIC\)"):
            load(["x"], frame=frame, images=images)
    with pytest.raises(DataError, match="in the format HEIC"):
        open_photograph(folder / "b.HEIC")
    paint(folder, {"b.jfif": 2})
    assert load(["x"], frame=frame, images=folder).images.pixels[:, 0, 0, 0].tolist() == [1, 2]
