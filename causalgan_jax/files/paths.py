"""What users give as a path."""

import os

from etils import epath

PathLike = str | os.PathLike[str]


def as_path(folder: PathLike) -> epath.Path:
    """An absolute path, which Orbax insists on, or a gs:// address."""
    text = os.fspath(folder)
    return epath.Path(text if "://" in text else os.path.abspath(os.path.expanduser(text)))
