"""Requests to Google Cloud Storage. They go through gcsfs even where epath would choose TensorFlow's client."""

import errno
import functools
import json
from collections.abc import Callable
from typing import IO, Any

import fsspec
import gcsfs.retry
import google.auth.exceptions
from etils.epath import backend
from google.api_core.exceptions import GoogleAPICallError

from causalgan_jax.errors import first_line

# gcsfs does not count these as worth a retry. A reply that is not JSON comes from a proxy.
_OUTAGES = TimeoutError, ConnectionError, json.JSONDecodeError, google.auth.exceptions.TransportError
_REFUSALS = OSError, ValueError, GoogleAPICallError, gcsfs.retry.HttpError, gcsfs.retry.NonRetryableError


def request(method: str, address: str, *arguments: Any, **options: Any) -> Any:
    """Calls gcsfs's `method` once. Raises `FileNotFoundError`, `PermissionError` or an outage's `ConnectionError`."""
    try:
        return getattr(_client(), method)(address, *arguments, **options)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such object", address) from None
    except Exception as error:
        if _is_outage(error):
            raise ConnectionError(first_line(error)) from error
        if isinstance(error, _REFUSALS):
            raise PermissionError(errno.EACCES, f"The bucket refused: {first_line(error)}", address) from error
        raise


def open_for_writing(address: str, mode: str) -> IO[Any]:
    return _client().open(address, mode)


class RangeReader(fsspec.spec.AbstractBufferedFile):
    """A seekable file that gets its bytes from `fetch(start=..., end=...)`."""

    def __init__(self, address: str, size: int, fetch: Callable[..., bytes]) -> None:
        self._fetch = fetch
        super().__init__(_client(), address, size=size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._fetch(start=start, end=min(end, self.size)) if start < self.size else b""


@functools.cache
def _client() -> fsspec.AbstractFileSystem:
    """epath's own gcsfs client, which TFDS uses too. A cached listing would miss what other processes write."""
    client = backend.fsspec_backend.fs("gs://")
    client.dircache.use_listings_cache = False
    client.dircache.clear()
    return client


def _is_outage(error: Exception) -> bool:
    if isinstance(error, gcsfs.retry.HttpError) and error.code == 401:  # gcsfs has already tried a new token
        return False
    return isinstance(error, _OUTAGES) or gcsfs.retry.is_retriable(error) or gcsfs.retry.is_transient_exception(error)
