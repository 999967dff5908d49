"""Decodes DICOM and NIfTI files to float images in the scanner's units, with NaN for padding.

No text from a header is kept, or quoted in an error, since it may name a patient.
"""

import contextlib
import gzip
import io
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from causalgan_jax.data.images.windows import HOUNSFIELD, NIFTI, Scan, Window
from causalgan_jax.errors import DataError

SCAN_SUFFIXES = (".dcm", ".dicom", ".ima", ".nii", ".nii.gz")
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512 * 2**20

_PLANES = ("sagittal", "coronal", "axial")  # perpendicular to the patient's x, y and z axes
_PET_UNITS = {"BQML": "PET scans in Bq/ml", "GML": "PET scans in SUV"}
_FUNCTIONAL_GROUPS = ("PixelValueTransformationSequence", "FrameVOILUTSequence", "PixelMeasuresSequence")
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")


class Unsupported(DataError):
    """The file is intact, but needs a setting or a package. It must not be skipped as damaged."""


def read_slice(text: str) -> tuple[str | None, int | None]:
    """The plane in `data.slice` if it names one, and the index, which is None for the middle."""
    match = re.fullmatch(rf"(?:({'|'.join(_PLANES)})\s*:\s*)?(middle|[0-9]{{1,9}})", text.strip().lower())
    if not match:
        raise DataError(f"data.slice={text!r} cannot be read: give middle, an index from 0, or such as coronal:middle.")
    plane, index = match.groups()
    return plane, None if index == "middle" else int(index)


def frame_index(frames: int, setting: str) -> int:
    """The frame that `data.slice` picks in a DICOM or TIFF file."""
    if frames == 1:
        return 0
    plane, index = read_slice(setting) if setting else (None, None)
    if not setting or plane:
        raise Unsupported(f"it is a volume of {frames} frames: set data.slice to middle, or to an index from 0")
    return _within(index, frames, frames // 2)


def _within(index: int | None, count: int, middle: int) -> int:
    if index is not None and index >= count:
        raise Unsupported(f"it has only the slices 0 to {count - 1}: set data.slice to one of them, or to middle")
    return middle if index is None else index


def require_size(pixels: float) -> None:
    if pixels > MAX_PIXELS:
        raise DataError(f"it has more than {MAX_PIXELS:,} pixels")


@contextlib.contextmanager
def without_header_warnings() -> Iterator[None]:
    """The libraries' warnings quote the header. Filters are global, so enter this before starting threads as well."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom|nibabel")
        yield


def decode_scan(content: bytes, window: Window) -> Image.Image | None:
    """None if the bytes are neither DICOM nor NIfTI. `info["aspect"]` is a pixel's height over its width."""
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise DataError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MiB")
        with without_header_warnings():
            if content[128:132] == b"DICM" or content.startswith((b"\x08\x00", b"\x02\x00")):
                return _dicom(content, window)
            if content[344:347] == b"n+1" or content[4:7] == b"n+2":
                return _nifti(content, window)
    except ImportError:
        raise Unsupported("it is a scan: run `pip install 'causalgan-jax[medical]'`") from None
    except DataError:
        raise
    # Both libraries report damage with many unrelated exception types.
    except Exception as error:
        raise DataError(f"it is damaged, with a {type(error).__name__}") from None
    return None


def _dicom(content: bytes, window: Window) -> Image.Image:
    from pydicom import pixels

    header, values = _dicom_frame(content, window)
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
        image = Image.fromarray((values >> 8 * (values.itemsize - 1)).astype(np.uint8))
    elif values.ndim == 3:
        image = Image.fromarray((values >> max(header.BitsStored - 8, 0)).astype(np.uint8))
    else:
        image = _grey_dicom(header, values)
    image.info["aspect"] = _pixel_aspect(header)
    return image


def _pixel_aspect(header: Any) -> float:
    """A pixel's height over its width, by the first valid spacing in the header."""
    for key in _SPACINGS:
        spacing = np.ravel(header.get(key) or 0).astype(float)
        if len(spacing) == 2 and spacing.min() > 0:
            return spacing[0] / spacing[1]
    return 1.0


def _dicom_frame(content: bytes, window: Window) -> tuple[Any, np.ndarray]:
    """The header and the stored values of one frame."""
    import pydicom

    header = pydicom.dcmread(io.BytesIO(content), force=True)
    if "Rows" not in header or not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(header.dir()):
        raise DataError("it is a DICOM file without a picture")
    frame = frame_index(int(header.get("NumberOfFrames") or 1), window.slice)
    require_size(header.Rows * header.Columns)
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit = header.original_encoding[0]
        header.file_meta.TransferSyntaxUID = (
            pydicom.uid.ImplicitVRLittleEndian if is_implicit else pydicom.uid.ExplicitVRLittleEndian
        )
    try:
        values = pydicom.pixels.pixel_array(header, index=frame)
    except (RuntimeError, NotImplementedError):
        raise Unsupported(
            f"no decoder that is installed reads its compression, {header.file_meta.TransferSyntaxUID.name}: "
            "run `pip install 'pylibjpeg[all]' python-gdcm`, or remove the file if it is damaged"
        ) from None
    _lift_functional_groups(header, frame)
    return header, values


def _lift_functional_groups(header: Any, frame: int) -> None:
    """An enhanced file keeps its rescale, window and spacing in functional groups, where pydicom does not look."""
    shared = header.get("SharedFunctionalGroupsSequence", [])
    of_frame = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    for group in (*shared, *of_frame):
        for key in _FUNCTIONAL_GROUPS:
            if items := group.get(key):
                header.update(items[0])


def _grey_dicom(header: Any, stored: np.ndarray) -> Image.Image:
    """The standard's order: modality LUT or rescale, VOI LUT or window, polarity."""
    from pydicom import pixels

    header.RescaleSlope = header.get("RescaleSlope") or 1
    header.RescaleIntercept = header.get("RescaleIntercept") or 0
    # pydicom looks values up in their own data type, which may overflow.
    values = pixels.apply_modality_lut(stored.astype(np.int64) if stored.dtype.kind in "iu" else stored, header)
    is_ct = header.get("Modality") == "CT" or header.get("RescaleType") == "HU"
    units = HOUNSFIELD if is_ct else _PET_UNITS.get(str(header.get("Units")))
    # Where the Presentation LUT Shape is given, it already accounts for MONOCHROME1.
    shape = header.get("PresentationLUTShape")
    inverted = shape == "INVERSE" if shape else header.PhotometricInterpretation == "MONOCHROME1"
    scan = Scan(units, _stored_limits(header), _shown(header, values), inverted)
    if (padding := header.get("PixelPaddingValue")) is not None:
        limit = header.get("PixelPaddingRangeLimit")
        ends = np.array([padding, padding if limit is None else limit])
        # Many files write a signed padding value as unsigned.
        ends = ends.astype(np.int16 if stored.dtype.kind == "i" else int)
        values = np.where((stored >= ends.min()) & (stored <= ends.max()), np.nan, values)
    return _float_image(values, scan)


def _stored_window(header: Any) -> tuple[float, float] | None:
    """The centre and width of the first window."""
    if header.get("WindowCenter") is None or not header.get("WindowWidth"):
        return None
    return float(np.ravel(header.WindowCenter)[0]), float(np.ravel(header.WindowWidth)[0])


def _stored_limits(header: Any) -> tuple[float, float] | None:
    if (stored := _stored_window(header)) is None:
        return None
    centre, width = stored
    return centre - width / 2, max(centre + width / 2 - 1, centre)  # the linear window of PS3.3, C.11.2.1.2


def _shown(header: Any, values: np.ndarray) -> Float[np.ndarray, "height width"] | None:
    """Levels from 0 to 255, by the first VOI LUT or else the first window. None if the file has no valid one."""
    import pydicom

    if header.get("VOILUTSequence") and header.VOILUTSequence[0].get("LUTData"):
        return _through_voi_lut(header, values)
    if (stored := _stored_window(header)) is not None:
        # pydicom scales its result to the range of the image that the header describes.
        target = pydicom.Dataset()
        target.PhotometricInterpretation = "MONOCHROME2"
        target.BitsStored = 8
        target.PixelRepresentation = 0  # unsigned
        target.WindowCenter, target.WindowWidth = stored
        target.VOILUTFunction = header.get("VOILUTFunction") or "LINEAR"
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            return pydicom.pixels.apply_windowing(values, target)
    # An 8-bit scan with no window was made for display as it is.
    return values if header.get("BitsStored") == 8 and 0 <= values.min() <= values.max() <= 255 else None


def _through_voi_lut(header: Any, values: np.ndarray) -> Float[np.ndarray, "height width"]:
    import pydicom

    table = header.VOILUTSequence[0]
    count, first, bits = table.LUTDescriptor
    if isinstance(table.LUTData, bytes) and len(table.LUTData) == count:  # one byte for each entry
        table.add_new("LUTData", "US", list(table.LUTData))
    # At 8 bits pydicom would wrap the index around at 256.
    table.LUTDescriptor = [count, first, 16]
    entries = pydicom.pixels.apply_voi(first + np.arange(count or 2**16), header)
    used_bits = int(entries.max()).bit_length()
    if not bits - 2 < used_bits <= bits:  # some scanners misstate the depth
        bits = max(used_bits, 1)
    positions = (np.rint(values) - first).clip(0, len(entries) - 1).astype(int)
    return entries[positions] * (255 / (2**bits - 1))


def _nifti(content: bytes, window: Window) -> Image.Image:
    import nibabel

    image_class = nibabel.Nifti2Image if content[4:7] == b"n+2" else nibabel.Nifti1Image
    volume: Any = image_class.from_bytes(content)
    # For each axis of the array: the patient's axis along it, and 1 if it runs to the right, the front or the top.
    orientation = nibabel.io_orientation(volume.affine)
    scan = _nifti_slice(volume, orientation, window.slice)
    require_size(math.prod(scan.shape))
    values = scan.get_fdata(dtype=np.float32).reshape(_spatial_shape(scan))
    values = nibabel.apply_orientation(values, orientation)
    flat_axis = int(np.argmin(values.shape))
    # As in DICOM, columns run to the patient's left or back, and rows to the back or feet.
    image = _float_image(np.flip(values).squeeze(flat_axis).T, Scan(NIFTI))
    voxel_sizes = nibabel.affines.voxel_sizes(scan.affine)[np.argsort(orientation[:, 0])]
    width, height = np.delete(voxel_sizes, flat_axis)
    image.info["aspect"] = height / width
    return image


def _nifti_slice(volume: Any, orientation: Float[np.ndarray, "3 2"], setting: str) -> Any:
    """The slice that `data.slice` picks, or the file itself if it has only one."""
    sizes = " x ".join(map(str, volume.shape))
    if math.prod(volume.shape[3:]) > 1:
        raise Unsupported(f"it is a series of volumes, {sizes}: save one of them as a file of its own")
    shape = _spatial_shape(volume)
    if min(shape) <= 1:
        return volume
    if not setting:
        raise Unsupported(f"it is a volume of {sizes}: set data.slice, such as to middle, 40 or coronal:middle")
    plane, index = read_slice(setting)
    axis = orientation[:, 0].tolist().index(_PLANES.index(plane or "axial"))
    # Of two middle slices this picks the same one, in whichever direction the file is stored.
    is_reversed = orientation[axis, 1] < 0
    index = _within(index, shape[axis], middle=(shape[axis] - is_reversed) // 2)
    require_size(math.prod(shape) / shape[axis])
    return volume.slicer[(slice(None),) * axis + (slice(index, index + 1),)]


def _spatial_shape(scan: Any) -> tuple[int, ...]:
    """Three lengths, also for a file with fewer axes."""
    return (*scan.shape, 1, 1)[:3]


def _float_image(values: np.ndarray, scan: Scan) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(values, np.float32))
    image.info["scan"] = scan
    return image
