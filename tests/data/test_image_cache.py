"""The cache is built once, stays true to its source, and survives whatever stops a build."""

import concurrent.futures
import errno
import os
import shutil
import stat
import subprocess
import sys
import types

import numpy as np
import pytest
from PIL import Image

from causalgan_jax.data import cache
from causalgan_jax.data.cache import cache_folder
from causalgan_jax.data.images import preparing
from causalgan_jax.data.images.preparing import ImageReader, Preparation, cached_pixels
from causalgan_jax.data.images.windows import Window
from causalgan_jax.errors import CausalGanWarning, DataError, TransientError
from causalgan_jax.files import paths

SHAPE = Preparation(size=4, crop=None, channels=1)
AUTO = SHAPE._replace(window=Window("auto"))


@pytest.fixture
def photos(paint, tmp_path):
    folder = paint(tmp_path / "photos", {f"{i}.png": i for i in range(20)})
    (folder / "labels.csv").write_text("file,x\n" + "".join(f"{i}.png,{i % 2}\n" for i in range(20)))
    return folder


def plain(at):
    return Image.new("L", (4, 4), at % 256)


def numbered(count, picture=plain, key="key"):
    return ImageReader("a test", list(map(str, range(count))), key, picture)


def test_a_second_start_decodes_nothing(load, photos, monkeypatch):
    before = sorted(photos.iterdir())
    first = load(["x"], path=photos).images
    monkeypatch.setattr(preparing, "decode_image", None)
    second = load(["x"], path=photos).images
    assert isinstance(second.pixels, np.memmap)
    assert second.pixels[:, 0, 0, 0].tolist() == list(range(20))
    assert second.fingerprint == first.fingerprint
    assert sorted(photos.iterdir()) == before


def test_a_run_that_has_begun_finds_the_entry_for_which_its_window_was_chosen(tmp_path):
    first = cached_pixels(numbered(3, lambda at: Image.new("I;16", (4, 4), 100 * at)), tmp_path, AUTO)
    second = cached_pixels(numbered(3, None), tmp_path, AUTO._replace(window=first.window))
    assert second.array[:, 0, 0, 0].tolist() == pytest.approx([0, 127.5, 255], abs=0.5)


def test_fingerprints_follow_content_and_not_location(load, paint, photos, tmp_path):
    first = load(["x"], path=photos)
    archive = shutil.make_archive(tmp_path / "moved", "zip", photos)
    moved = load(["x"], labels=photos / "labels.csv", images=archive)
    assert (moved.fingerprint, moved.images.fingerprint) == (first.fingerprint, first.images.fingerprint)
    paint(photos, {"3.png": 200})
    shutil.make_archive(tmp_path / "moved", "zip", photos)
    for images in (photos, archive):
        changed = load(["x"], labels=photos / "labels.csv", images=images)
        assert changed.images.pixels[3, 0, 0, 0] == 200
        assert changed.images.fingerprint != first.images.fingerprint
        assert changed.fingerprint == first.fingerprint


def test_files_that_swap_names_but_keep_size_and_time_are_decoded_again(load, photos, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -9)
    for at in range(100):
        Image.new("L", (8, 8), at).save(photos / f"{at}.bmp")
        os.utime(photos / f"{at}.bmp", (1, 1))
    (photos / "labels.csv").write_text("file,x\n" + "".join(f"{at}.bmp,{at % 2}\n" for at in range(100)))
    load(["x"], path=photos)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_checksums", None)  # unchanged files are not read again
        load(["x"], path=photos)
    for old, new in (("1", "spare"), ("2", "1"), ("spare", "2")):
        (photos / f"{old}.bmp").rename(photos / f"{new}.bmp")
    assert load(["x"], path=photos).images.pixels[:4, 0, 0, 0].tolist() == [0, 2, 1, 3]
    Image.new("L", (8, 8), 77).save(photos / "3.bmp")
    os.utime(photos / "3.bmp", (1, 1))
    assert load(["x"], path=photos).images.pixels[3, 0, 0, 0] == 77


def test_a_copy_of_the_data_is_not_decoded_again(load, photos, tmp_path, monkeypatch):
    load(["x"], path=photos)
    monkeypatch.setattr(preparing, "decode_image", None)
    assert len(load(["x"], path=shutil.copytree(photos, tmp_path / "copy")).images.pixels) == 20


def test_only_its_owner_can_read_the_cache(load, photos, tmp_path):
    load(["x"], path=photos)
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700
    (earlier := tmp_path / "cache" / f"{'0' * 32}.pixels").write_bytes(b"of an earlier release")
    earlier.chmod(0o644)
    load(["x"], path=photos, size=5)
    files = [path for path in (tmp_path / "cache").iterdir() if path.suffix != ".lock"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_one_colour_image_makes_the_set_colour(load, photos):
    assert load(["x"], path=photos).images.pixels.shape == (20, 4, 4, 1)
    Image.new("RGB", (30, 30), (9, 8, 7)).save(photos / "19.png")
    assert load(["x"], path=photos).images.pixels[18:, 0, 0].tolist() == [[18, 18, 18], [9, 8, 7]]
    assert load(["x"], path=photos, channels=1, size=2).images.pixels.shape == (20, 2, 2, 1)


def test_unreadable_images_are_named_and_many_stop_the_run(load, photos):
    (photos / "1.png").write_bytes(b"")
    for _ in range(2):
        with pytest.warns(CausalGanWarning, match=r"1 of 20 images: '1\.png'"):
            data = load(["x"], path=photos)
        assert data.images.rows.tolist() == data.images.pixels[:, 0, 0, 0].tolist() == [0, *range(2, 20)]
    (photos / "2.png").write_bytes(b"")
    with pytest.raises(DataError, match="Too many images"):
        load(["x"], path=photos)


def failing(code, times):
    left = [times]

    def read(at):
        if at == 2 and left[0]:
            left[0] -= 1
            raise OSError(code, os.strerror(code))
        return plain(at)

    return numbered(20, read)


def test_an_outage_is_retried_and_never_skips_an_image(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "RETRY_DELAYS", (0, 0))
    with pytest.raises(TransientError):
        cached_pixels(failing(errno.EIO, 9), tmp_path, SHAPE)
    assert len(cached_pixels(failing(errno.EIO, 2), tmp_path, SHAPE).array) == 20


def test_an_image_is_taken_in_once_it_can_be_read(tmp_path):
    with pytest.warns(CausalGanWarning, match="Permission denied"):
        assert len(cached_pixels(failing(errno.EACCES, 9), tmp_path, SHAPE).array) == 19
    assert len(cached_pixels(numbered(20), tmp_path, SHAPE).array) == 20


@pytest.mark.parametrize("suffix", ["pixels", "json"])
def test_a_damaged_entry_is_built_again(suffix, tmp_path):
    cached_pixels(numbered(5), tmp_path, SHAPE)
    os.truncate(next(tmp_path.glob(f"*.{suffix}")), 7)
    assert cached_pixels(numbered(5), tmp_path, SHAPE).array[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]


def test_builders_at_the_same_time_decode_once(tmp_path):
    opened = []
    pictures = numbered(300, lambda at: opened.append(at) or plain(at))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: cached_pixels(pictures, tmp_path, SHAPE), range(3)))
    assert sorted(opened) == list(range(300))
    for pixels in results:
        np.testing.assert_array_equal(pixels.array[:, 0, 0, 0], np.arange(300) % 256)


KILLED_BUILD = """
import os, pathlib, signal, sys
from PIL import Image
from causalgan_jax.data.images.preparing import ImageReader, Preparation, cached_pixels

def picture(at):
    if at == 900:
        os.kill(os.getpid(), signal.SIGKILL)
    return Image.new("L", (4, 4), 255)

pictures = ImageReader("a test", ["name"] * 1000, "key", picture)
cached_pixels(pictures, pathlib.Path(sys.argv[1]), Preparation(4, None, 1))
"""


def test_a_killed_build_does_no_harm_and_is_swept_away(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD, tmp_path], check=False).returncode == -9
    assert list(tmp_path.glob("*.partial"))
    cached_pixels(numbered(3, key="other data"), tmp_path, SHAPE)
    assert not list(tmp_path.glob("*.partial"))
    pixels = cached_pixels(numbered(1000), tmp_path, SHAPE)
    np.testing.assert_array_equal(pixels.array[:, 0, 0, 0], np.arange(1000) % 256)


def test_an_interrupt_stops_the_threads_and_leaves_nothing(tmp_path):
    opened = []

    def interrupted(at):
        opened.append(at)
        if at == 0:
            raise KeyboardInterrupt
        return plain(at)

    with pytest.raises(KeyboardInterrupt):
        cached_pixels(numbered(50_000, interrupted), tmp_path, SHAPE)
    assert len(opened) < 2_000
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


def test_a_full_disk(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(DataError, match="is full"):
        cached_pixels(numbered(5), tmp_path, SHAPE)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}
    monkeypatch.setattr(shutil, "disk_usage", lambda path: types.SimpleNamespace(free=10))
    with pytest.raises(DataError, match="MiB free"):
        cached_pixels(numbered(5, None), tmp_path, SHAPE)


def test_where_the_cache_may_be(load, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder("") == tmp_path / "causalgan_jax"
    with pytest.raises(DataError, match="inside the data folder"):
        load(["x"], path=photos, cache=photos / "cache")
    (tmp_path / "file").touch()
    with pytest.raises(DataError, match="cannot be written"):
        load(["x"], path=photos, cache=tmp_path / "file")


def test_the_entry_that_was_used_longest_ago_makes_way(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 40_000)
    opened = []
    for age, key in enumerate("abacab"):
        pixels = cached_pixels(numbered(1000, lambda at, s=key: opened.append(s) or plain(at), key), tmp_path, SHAPE)
        os.utime(pixels.array.filename.with_suffix(".json"), (age, age))
    assert opened[::1000] == list("abcb") and cache.cache_size(tmp_path) < 40_000
