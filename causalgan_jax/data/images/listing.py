"""Lists and reads the image files in a folder or a zip."""

import contextlib
import lzma
import os
import re
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence

from etils import epath

from causalgan_jax.data.images.decoding import MAX_FILE_BYTES, has_image_suffix, unread_format
from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.errors import DataError
from causalgan_jax.files.paths import as_path, files_below, is_remote, retried

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


@contextlib.contextmanager
def open_image_files(path: epath.Path, setting: str = "data.images") -> Iterator["_Folder | _Zip"]:
    """The result's `names` are relative paths with forward slashes, and its `reader` reads some of them.

    `setting` is where the user gave the path.
    """
    with contextlib.ExitStack() as stack:
        files: _Folder | _Zip
        try:
            if as_path(path).is_dir():
                files = _Folder(path)
            else:
                file = stack.enter_context(as_path(path).open("rb"))
                archive = stack.enter_context(zipfile.ZipFile(file))
                files = _Zip(path, archive)
        except FileNotFoundError:
            raise DataError(f"There is no folder or zip {path}: check {setting}.") from None
        except zipfile.BadZipFile:
            raise DataError(
                f"{path} is neither a folder nor a whole zip file: unpack it, or download it again."
            ) from None
        except OSError as error:
            reason = error.strerror or error
            raise DataError(f"{error.filename or path} cannot be read ({reason}): check its permissions.") from None
        if not files.names:
            raise DataError(f"{path} holds no JPEG, PNG, WebP, TIFF, DICOM or NIfTI file: check {setting}.")
        yield files


def _is_hidden(part: str) -> bool:
    """Operating systems, file servers and Jupyter leave copies and previews that are named like the images."""
    return part in _SYSTEM_FOLDERS or (part.startswith(".") and part != ".")


def may_be_image(name: str) -> bool:
    """DICOM files often have no suffix, or are named by numbers and dots."""
    is_bare = re.fullmatch(r"[^.]+(\.\d+)*", name.rpartition("/")[2]) is not None
    return (has_image_suffix(name) or is_bare) and not any(map(_is_hidden, name.split("/")))


def images_among(files: Iterable[str]) -> list[str]:
    """The files that may be images. One in a format that is not read gives way to its converted copy."""
    images = list(filter(may_be_image, files))
    converted = {name.rpartition(".")[0] for name in images if has_image_suffix(name) and not unread_format(name)}
    return [name for name in images if not (unread_format(name) and name.rpartition(".")[0] in converted)]


def _require_read_formats(names: Sequence[str], location: epath.Path) -> None:
    if unread := list(filter(unread_format, names)):
        formats = ", ".join(sorted({str(unread_format(name)) for name in unread}))
        raise DataError(
            f"{len(unread):,} of the {len(names):,} images in {location}, such as {unread[0]!r}, are in a format that "
            f"is not read ({formats}): convert them to PNG, JPEG or TIFF."
        )


def visible_files(folder: epath.Path) -> list[str]:
    """The relative names of all files that are not hidden. A listing that fails raises, and never leaves one out."""
    names = files_below(folder) if is_remote(folder) else retried(lambda: list(_walk(os.fspath(folder))), folder)
    return sorted(name for name in names if not any(map(_is_hidden, name.split("/"))))


def _walk(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Follows links to folders, but not in circles."""
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if _is_hidden(entry.name):
            continue
        # It may stand for a folder on a disk that is not mounted.
        if entry.is_symlink() and "." not in entry.name and not as_path(entry.path).exists():
            raise DataError(f"{entry.path} is a broken link: restore what it points to, or remove it.")
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name


class _Folder:
    def __init__(self, root: epath.Path) -> None:
        self._root = root
        self.names = images_among(visible_files(root))

    def reader(self, names: Sequence[str]) -> ImageReader:
        _require_read_formats(names, self._root)
        paths = [f"{self._root}/{name}" for name in names]

        def read(at: int) -> bytes:
            with as_path(paths[at]).open("rb") as file:
                return file.read(MAX_FILE_BYTES + 1)

        return ImageReader(str(self._root), names, "", read, paths)


class _Zip:
    def __init__(self, path: epath.Path, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._archive = archive
        self._lock = threading.Lock()
        # Some Windows programs write backslashes.
        entries = ((entry.filename.replace("\\", "/"), entry) for entry in archive.infolist())
        self._entries = {name: entry for name, entry in entries if may_be_image(name)}
        self.names = sorted(images_among(self._entries))

    def _read(self, name: str) -> bytes:
        try:
            with self._lock, self._archive.open(self._entries[name]) as file:
                return file.read(MAX_FILE_BYTES + 1)
        # A password or an unknown compression method is a RuntimeError.
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError):
            raise DataError("its zip entry is damaged, encrypted or compressed in an unknown way") from None

    def reader(self, names: Sequence[str]) -> ImageReader:
        _require_read_formats(names, self._path)
        checksums = " ".join(f"{self._entries[name].CRC} {self._entries[name].file_size}" for name in names)
        return ImageReader(str(self._path), names, checksums, lambda at: self._read(names[at]))
