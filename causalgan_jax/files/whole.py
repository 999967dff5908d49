"""Writing a file so that nobody finds a part of it."""

import uuid

from etils import epath

from causalgan_jax.errors import RunError


def write_whole(path: epath.Path, content: bytes) -> None:
    """Readers find the old file or the new one, never a part of either."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"Cannot write {path} ({error.strerror or error}): free some space or check the path.") from None
