"""Downloads, prepares and reads a TFDS data set on a machine without TensorFlow."""

import array
import contextlib
import os
import struct
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from etils import epath

from causalgan_jax.errors import DataError, first_line

_LOCAL_COPY = "point data.path at a local copy (for CelebA, the folder with list_attr_celeba.txt)"
# TFDS shuffles a large split through 1,000 files that are open at once.
_OPEN_FILES = 2_048
_RECORD_HEADER = 12  # bytes before a TFRecord's content
_RECORD_OVERHEAD = 16  # bytes before and after it


def prepare(builder: Any, source: str) -> None:
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    try:
        with _files_through_epath():
            # TFDS installs array_record on Linux alone. Its default format is written by TensorFlow.
            builder.download_and_prepare(file_format="array_record" if sys.platform == "linux" else "parquet")
    except NonMatchingChecksumError:
        raise DataError(
            f"The download of {source} gave the wrong file, which TFDS calls a checksum error and which "
            f"usually means that Google Drive's daily quota is used up: try tomorrow, or {_LOCAL_COPY}."
        ) from None
    except ImportError as error:
        reason = str(error).strip().rpartition("\n")[2][:200]
        raise DataError(
            f"Preparing {source} needs a package that is not installed ({reason}): prepare it once with "
            "`tfds build` where that package is, and set TFDS_DATA_DIR to the result."
        ) from error
    # A builder is arbitrary code that talks to arbitrary servers, and fails in as many ways.
    except Exception as error:
        raise DataError(
            f"{source} could not be downloaded and prepared ({first_line(error)}); Google Drive's daily "
            f"quota is a common cause: try later, or {_LOCAL_COPY}."
        ) from error


@contextlib.contextmanager
def open_examples(builder: Any, split: str) -> Iterator[Callable[[int], Any]]:
    """A thread-safe function from an example's position to its protobuf features by flat name."""
    import tensorflow_datasets as tfds
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    lock = threading.Lock()
    with contextlib.ExitStack() as stack:
        if builder.info.file_format in tfds.core.FileFormat.with_random_access():
            records = builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)
        else:
            records = _TfRecords(builder.info.splits[split].filepaths)
            stack.callback(records.close)

        def example(at: int) -> Any:
            try:
                with lock:
                    record = records[at]
                return tf_example_pb2.Example.FromString(record).features.feature
            # array_record reports every failure as a RuntimeError.
            except (DecodeError, IndexError, RuntimeError):
                raise DataError(
                    f"Example {at} of {split!r} is damaged: delete {builder.data_dir} and run again."
                ) from None

        yield example


class _TfRecords:
    """TFDS's default format, which it can itself read only through TensorFlow.

    A record is its length (8 bytes), a checksum (4), its content and another checksum (4).
    """

    def __init__(self, shards: list[epath.Path]) -> None:
        self._shards = shards
        self._files = contextlib.ExitStack()
        self._open_shard = -1
        # For each record: its shard, and where its content lies in that.
        self._shard_of = array.array("q")
        self._starts = array.array("q")
        self._lengths = array.array("q")
        for shard, path in enumerate(shards):
            self._index(shard, path)

    def _index(self, shard: int, path: epath.Path) -> None:
        size = path.stat().length
        offset = 0
        with path.open("rb") as file:
            while offset + _RECORD_OVERHEAD <= size:
                file.seek(offset)
                (length,) = struct.unpack("<Q", file.read(8))
                if offset + _RECORD_OVERHEAD + length > size:
                    break
                self._shard_of.append(shard)
                self._starts.append(offset + _RECORD_HEADER)
                self._lengths.append(length)
                offset += _RECORD_OVERHEAD + length
        if offset != size:
            raise DataError(f"{path} is cut short or no TFRecord file: delete {path.parent} and run again.")

    def __getitem__(self, at: int) -> bytes:
        # One shard at a time, since a large set has more of them than a process may open.
        if self._shard_of[at] != self._open_shard:
            self.close()
            self._file = self._files.enter_context(self._shards[self._shard_of[at]].open("rb"))
            self._open_shard = self._shard_of[at]
        self._file.seek(self._starts[at])
        return self._file.read(self._lengths[at])

    def close(self) -> None:
        self._open_shard = -1
        self._files.close()


@contextlib.contextmanager
def _files_through_epath() -> Iterator[None]:
    """TFDS imports TensorFlow merely to open files when it unpacks and shuffles. This gives it epath instead."""
    from tensorflow_datasets.core import shuffle
    from tensorflow_datasets.core.download import extractor

    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            with contextlib.suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, hard))

    with contextlib.ExitStack() as stack:
        gfile = types.SimpleNamespace(
            GFile=lambda path, mode: stack.enter_context(contextlib.closing(_GFile(path, mode))),
            exists=lambda path: epath.Path(path).exists(),
            remove=lambda path: epath.Path(path).unlink(),
        )
        stand_in = types.SimpleNamespace(
            io=types.SimpleNamespace(gfile=gfile),
            compat=types.SimpleNamespace(as_text=os.fsdecode),
            errors=types.SimpleNamespace(ResourceExhaustedError=MemoryError),
        )
        for module in (extractor, shuffle):
            stack.enter_context(mock.patch.object(module, "tf", stand_in))
        yield


class _GFile:
    """Opens on use, as TensorFlow's does. TFDS relies on that to read a zip's members after closing it."""

    def __init__(self, path: epath.PathLike, mode: str) -> None:
        self._path = epath.Path(path)
        self._mode = mode
        self._file: Any = None

    def __getattr__(self, name: str) -> Any:
        if self._file is None:
            self._file = self._path.open(self._mode)
        return getattr(self._file, name)

    def flush(self) -> None:
        if self._file is not None:
            self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def __enter__(self) -> "_GFile":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
