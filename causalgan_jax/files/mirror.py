"""A local stand-in for a folder in a bucket, for libraries that append to their files."""

import tempfile

from etils import epath

from causalgan_jax.files.paths import files_below, is_remote
from causalgan_jax.files.whole import write_whole


class Mirror:
    """`local` is the folder itself if that is local."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._scratch = tempfile.TemporaryDirectory() if is_remote(folder) else None
        self.local = self._scratch.name if self._scratch else str(folder)

    def upload(self) -> None:
        for name in files_below(epath.Path(self.local)) if self._scratch else ():
            write_whole(self._folder / name, epath.Path(self.local, name).read_bytes())

    def close(self) -> None:
        self.upload()
        if self._scratch:
            self._scratch.cleanup()
