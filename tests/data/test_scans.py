"""DICOM, NIfTI and images of more than 8 bits, against DCMTK and against values worked out by hand."""

import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image

from causalgan_jax.data.images.decoding import open_photograph
from causalgan_jax.data.images.windows import Window
from causalgan_jax.errors import DataError

DICOM = Path(pydicom.__file__).parent / "data" / "test_files"
NIFTI = Path(nibabel.__file__).parent / "tests" / "data"
RAMP = np.linspace(0, 1, 256).reshape(16, 16)
STORED = Window("stored")


def grey(path, window=STORED):
    return np.asarray(open_photograph(path, window), float)


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def table(entries, first, bits, dtype="<u2"):
    result = pydicom.Dataset()
    result.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    result.add_new("LUTData", "OW", np.rint(entries).astype(dtype).tobytes())
    return [result]


def dicom(path, values, bits=12, photometric="MONOCHROME2", **elements):
    scan = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage, Modality="CR")
    dtype = "uint8" if bits == 8 else "int16" if values.min() < 0 else "uint16"
    scan.set_pixel_data(np.rint(values).astype(dtype), photometric, bits)
    if "PixelPaddingValue" in elements:
        scan.add_new("PixelPaddingValue", "US", elements.pop("PixelPaddingValue"))
    scan.update(elements)
    path.parent.mkdir(exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def nifti(path, values, affine=None):
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(np.float32(values), np.diag([-1.0, -1, 1, 1]) if affine is None else affine), path)
    return path


@pytest.fixture
def prepared(load, tmp_path):
    """The images of the folder `scans`, in the order of their names."""

    def prepared(**settings):
        files = sorted(path.name for path in (tmp_path / "scans").iterdir())
        frame = pd.DataFrame({"file": files, "x": np.arange(len(files)) % 2})
        return load(["x"], frame=frame, images=tmp_path / "scans", **{"size": 16} | settings).images

    return prepared


@pytest.fixture
def dcmtk(tmp_path):
    if not (program := shutil.which("dcm2pnm")):
        pytest.skip("DCMTK, the reference for DICOM, is not installed")

    def shown(path, *options):
        subprocess.run([program, "--quiet", "--no-overlays", *options, path, tmp_path / "dcmtk.pgm"], check=True)
        return np.asarray(Image.open(tmp_path / "dcmtk.pgm"), float)

    return shown


WINDOW = {"WindowCenter": 1500, "WindowWidth": 2000}
CURVE = np.linspace(0, 1, 2000) ** 0.5
HEADERS = {
    "no window": {},
    "window": WINDOW,
    "two windows": {"WindowCenter": [1500, 100], "WindowWidth": [2000, 50]},
    "sigmoid": WINDOW | {"VOILUTFunction": "SIGMOID"},
    "rescale": WINDOW | {"RescaleSlope": 1.5, "RescaleIntercept": -1024},
    "negative slope": WINDOW | {"RescaleSlope": -1, "RescaleIntercept": 3000},
    "empty rescale": WINDOW | {"RescaleSlope": None, "RescaleIntercept": None},
    "modality LUT": WINDOW | {"ModalityLUTSequence": table(4000 * CURVE, 500, 16)},
    "VOI LUT before window": WINDOW | {"VOILUTSequence": table(65535 * CURVE, 900, 16)},
    "VOI LUT of 12 bits": {"VOILUTSequence": table(3000 * CURVE, 900, 12)},
    "VOI LUT of 8 bits": {"VOILUTSequence": table(255 * CURVE, 900, 8)},
    "packed VOI LUT": {"VOILUTSequence": table(255 * CURVE, 900, 8, "u1")},
    "rescale and VOI LUT": {"RescaleSlope": 2, "RescaleIntercept": 10, "VOILUTSequence": table(4095 * CURVE, 900, 12)},
    "inverse shape": WINDOW | {"PresentationLUTShape": "INVERSE"},
}


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("name", HEADERS)
def test_a_scan_looks_as_in_dcmtk(name, photometric, dcmtk, tmp_path):
    path = dicom(tmp_path / "a.dcm", 300 + 3000 * RAMP, photometric=photometric, **HEADERS[name])
    options = ["+Wl", "1"] if "VOILUTSequence" in HEADERS[name] else ["+Wi", "1"] if HEADERS[name] else ["+Wm"]
    np.testing.assert_allclose(grey(path), dcmtk(path, *options), atol=1)


def test_real_scans_look_as_in_dcmtk(dcmtk, tmp_path):
    for name in ("MR_small.dcm", "MR_small_bigendian.dcm", "MR_small_RLE.dcm", "MR_small_implicit.dcm"):
        np.testing.assert_allclose(grey(DICOM / name), dcmtk(DICOM / name, "+Wi", "1"), atol=1)
    ct = shutil.copy(DICOM / "CT_small.dcm", tmp_path / "IM0001")
    np.testing.assert_allclose(grey(ct), dcmtk(ct, "+Wm"), atol=1)
    np.testing.assert_allclose(grey(ct, Window((-160, 239))), dcmtk(ct, "+Ww", "40", "400"), atol=1)


def test_an_enhanced_file_takes_its_frames_own_rescale_window_and_spacing(tmp_path):
    shared = item(FrameVOILUTSequence=[item(WindowCenter=128, WindowWidth=256)])
    frames = [
        item(
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-1000 * at)],
            PixelMeasuresSequence=[item(PixelSpacing=[1, 1 + at // 2])],
        )
        for at in range(3)
    ]
    values = np.stack([1000 * at + 100 * RAMP + 50 * at for at in range(3)])
    path = dicom(
        tmp_path / "a.dcm", values, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames
    )
    np.testing.assert_allclose(grey(path, Window(slice="0")), 100 * RAMP, atol=0.51)
    np.testing.assert_allclose(grey(path, Window(slice="middle")), 100 * RAMP + 50, atol=0.51)
    assert grey(path, Window(slice="2")).shape == (16, 32)


@pytest.mark.parametrize("has_windows", [True, False])
def test_one_film_looks_the_same_from_every_scanner(has_windows, prepared, tmp_path):
    for bits in (10, 12, 15):
        window = {"WindowCenter": 2**bits / 2, "WindowWidth": 2**bits} if has_windows else {}
        dicom(tmp_path / f"scans/{bits}a.dcm", RAMP * (2**bits - 1), bits, **window)
        dicom(tmp_path / f"scans/{bits}b.dcm", (1 - RAMP) * (2**bits - 1), bits, "MONOCHROME1", **window)
    for pixels in prepared().pixels:
        np.testing.assert_allclose(pixels[..., 0], 255 * RAMP, atol=1)


def test_ct_shares_a_window_without_its_padding_and_other_scans_keep_their_own(prepared, tmp_path):
    for at, top in enumerate((1000, 0)):
        values = np.where(RAMP < 0.5, -1000, top)
        values[0] = -1050
        dicom(tmp_path / f"scans/{at}.dcm", values, 16, Modality="CT", PixelPaddingValue=2**16 - 1050)
    dicom(tmp_path / "scans/2.dcm", 50 * RAMP, Modality="MR")
    images = prepared()
    assert images.window.limits == (-1000, 1000)
    assert images.pixels.max((1, 2, 3)).tolist() == [255, 128, 255]


def test_padding_and_hot_pixels_do_not_set_a_scans_own_range(tmp_path):
    values = np.tile(1000 + 255 * RAMP, (4, 4))
    values[:16], values[-1, -1] = 0, 4000
    shown = grey(dicom(tmp_path / "a.dcm", values, photometric="MONOCHROME1", PixelPaddingValue=0))
    assert not shown[:16].any()
    np.testing.assert_allclose(shown[16:32, :16], 255 - 255 * RAMP, atol=1)


def test_a_stored_window_that_shows_nothing_gives_way_to_the_range(tmp_path):
    path = dicom(tmp_path / "a.dcm", 255 * RAMP, WindowCenter=30_000, WindowWidth=60_000)
    np.testing.assert_allclose(grey(path), 255 * RAMP, atol=0.51)


# For each plane, the patient's directions (left, back, top) along a DICOM image's rows and down its columns.
PLANES = {"axial": ([1, 0, 0], [0, 1, 0]), "coronal": ([1, 0, 0], [0, 0, -1]), "sagittal": ([0, 1, 0], [0, 0, -1])}


@pytest.mark.parametrize("plane", PLANES)
def test_a_nifti_slice_equals_the_dicom_slice_however_it_is_stored(plane, tmp_path):
    values = np.random.default_rng(0).integers(0, 255, (6, 4, 4))  # rows, columns, slices
    path = dicom(tmp_path / "a.dcm", values[..., 2], PixelSpacing=[3, 1.5])
    across, down = np.array(PLANES[plane])
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1]) @ np.stack([3 * down, 1.5 * across, 5 * np.cross(across, down)], 1)
    assert grey(path).shape == (12, 4)
    np.testing.assert_array_equal(grey(nifti(tmp_path / "slice.nii", values[..., 2], affine)), grey(path))
    volume = nifti(tmp_path / "volume.nii.gz", values, affine)
    np.testing.assert_array_equal(grey(volume, Window(slice=f"{plane}:2")), grey(path))
    nibabel.save(nibabel.load(volume).as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "turned.nii")
    middle = Window(slice=f"{plane}:middle")
    np.testing.assert_array_equal(grey(tmp_path / "turned.nii", middle), grey(volume, middle))


@pytest.mark.parametrize(("low", "high", "brightest"), [(-1000, 1000, [255, 128]), (0, 900, [255, 255])])
def test_nifti_volumes_share_a_window_only_in_hounsfield_units(low, high, brightest, prepared, tmp_path):
    for at, top in enumerate((high, (low + high) / 2)):
        nifti(tmp_path / f"scans/{at}.nii", np.where(RAMP < 0.5, low, top)[..., None] * np.ones(3))
    with pytest.raises(DataError, match=r"'0\.nii' .* a volume of 16 x 16 x 3: set data\.slice"):
        prepared()
    assert prepared(slice="middle").pixels.max((1, 2, 3)).tolist() == brightest


@pytest.mark.parametrize(
    ("path", "setting", "words"),
    [
        (NIFTI / "anatomical.nii", "", "a volume of 33 x 41 x 25: set data.slice"),
        (NIFTI / "anatomical.nii", "25", "only the slices 0 to 24"),
        (NIFTI / "functional.nii", "middle", "a series of volumes"),
        (DICOM / "rtdose.dcm", "", "a volume of 15 frames"),
        (DICOM / "rtplan.dcm", "", "without a picture"),
        (DICOM / "MR_small_jpeg_ls_lossless.dcm", "", "JPEG-LS.*pip install"),
        (DICOM / "MR_truncated.dcm", "", "damaged"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_cannot_be_read_says_what_to_do(path, setting, words):
    with pytest.raises(DataError, match=words):
        open_photograph(path, Window(slice=setting))


def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(DataError, match=r"causalgan-jax\[medical\]"):
        open_photograph(DICOM / "CT_small.dcm")


def test_a_tiff_stack_needs_a_slice_and_a_preview_is_no_slice(tmp_path):
    first, *others = (Image.new("L", (side, side), shade) for side, shade in ((8, 10), (2, 20), (8, 30)))
    first.save(tmp_path / "one.tif", save_all=True, append_images=others[:1])
    first.save(tmp_path / "two.tif", save_all=True, append_images=others)
    assert (grey(tmp_path / "one.tif").max(), grey(tmp_path / "two.tif", Window(slice="1")).max()) == (10, 30)
    with pytest.raises(DataError, match="a volume of 2 frames"):
        grey(tmp_path / "two.tif")


@pytest.mark.parametrize(("dtype", "top"), [("uint16", 1000), ("uint16", 4000), ("int32", 10**6), ("float32", 50)])
def test_tiffs_share_a_window_unless_it_flattens_some(dtype, top, prepared, tmp_path):
    def save(name, share):
        Image.fromarray((np.tile(np.linspace(0, top, 4), (4, 1)) * share).astype(dtype)).save(tmp_path / "scans" / name)

    (tmp_path / "scans").mkdir()
    save("a.tif", 1)
    save("b.tif", 0.5)
    images = prepared(size=4)
    assert images.window.limits == (0, top) and images.pixels.max((1, 2, 3)).tolist() == [255, 128]
    with pytest.raises(DataError, match="leaves 2 of the first 2 images"):
        prepared(window=f"0..{100 * top}")
    save("c.tif", 0.1)
    with pytest.raises(DataError, match=r"almost flat, such as 'c\.tif': set data\.window"):
        prepared()
    assert prepared(size=4, window=f"0..{top}").pixels.max((1, 2, 3)).tolist() == [255, 128, 26]
    assert prepared(size=4, window="stored").pixels.max((1, 2, 3)).tolist() == [255, 255, 255]
    # A run that has begun keeps its window, although the data would now give another.
    save("a.tif", 2)
    save("c.tif", 0.25)
    assert prepared(size=4, window=images.window).pixels.max((1, 2, 3))[1] == 128
