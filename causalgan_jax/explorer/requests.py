"""What the page's script may ask. Each request says all that it needs, so a restarted server can answer it."""

import base64
import collections
import hashlib
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from causalgan_jax.explorer import markup
from causalgan_jax.explorer.uploads import NO_UPLOAD, Upload, receive
from causalgan_jax.explorer.view import Explorer

REMEMBERED_PHOTOGRAPHS = 4


class Requests:
    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer
        self._uploads: collections.OrderedDict[str, Upload] = collections.OrderedDict()
        weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(explorer.model))
        # By this an open page knows that its server has come back with another model.
        self._version = hashlib.sha256(weights + ascii((explorer.model.labels, explorer.workdir)).encode()).hexdigest()

    def version(self) -> str:
        return self._version

    def answer(self, fields: dict[str, str], photograph: str) -> dict[str, Any]:
        """`photograph` is the ticket that `keep` gave. If it is not known, the page must send the file again."""
        upload = self._uploads.get(photograph) if photograph else NO_UPLOAD
        if upload is None:
            return {"version": self._version, "resend": True}
        view = self._explorer.view(fields, upload)
        return {
            "version": self._version,
            "problems": view.question.problems,
            "panels": markup.panels(self._explorer.model, view),
        }

    def keep(self, name: str, content: str | None) -> dict[str, Any]:
        ticket = hashlib.sha256(ascii((name, content)).encode()).hexdigest()
        upload = self._uploads[ticket] = receive(self._explorer.model, name, content)
        self._uploads.move_to_end(ticket)
        if len(self._uploads) > REMEMBERED_PHOTOGRAPHS:
            self._uploads.popitem(last=False)
        return {"ticket": ticket, "panels": {"photograph": markup.photograph(self._explorer.model, upload)}}

    def pack(self, fields: dict[str, str], side: str) -> dict[str, Any]:
        """One side's samples as `Samples.save` writes them, in a zip."""
        samples, buffer = self._explorer.view(fields).sides[side].samples, io.BytesIO()
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(buffer, "w") as archive:
            if samples is not None:
                samples.save(folder)
            for path in sorted(Path(folder).rglob("*.*")):
                archive.write(path, path.relative_to(folder))
        return {"address": f"data:application/zip;base64,{base64.b64encode(buffer.getvalue()).decode()}"}
