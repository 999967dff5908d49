"""`causalgan audit`."""

import contextlib
from types import SimpleNamespace

import jax
import numpy as np

from causalgan_jax.analysis.audit import audit
from causalgan_jax.commands.assignments import names, split_pair
from causalgan_jax.commands.loading import imported, load_model
from causalgan_jax.commands.photos import Photos, named_photos
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import ConfigError, DataError, RunError
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.pictures import write_picture
from causalgan_jax.log import LOG
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.abduction import encode_pixels
from causalgan_jax.queries.grids import grid
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.sources import Sources


def run(flags: SimpleNamespace) -> None:
    out = as_path(flags.out) if flags.out else None
    if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunError(f"{out} is not empty: choose a new folder, so that nothing is overwritten.")
    classifier = imported("classifier", flags.classifier)
    if not callable(classifier):
        raise ConfigError(f"--classifier={flags.classifier} is not a function: name one as MODULE:FUNCTION.")
    model = load_model(flags)
    key = jax.random.key(flags.seed)
    label, values = split_pair(flags.label, model.labels)
    has_photos = flags.image or flags.table or flags.held_out
    with named_photos(model, flags) if has_photos else contextlib.nullcontext() as photos:
        result = audit(
            model,
            classifier,
            label,
            values=names([values]) or None,
            samples=None if photos is None else _encoded(model, photos, flags, key),
            by=names(flags.by, model.labels),
            output=int(flags.output) if flags.output and flags.output.isdecimal() else flags.output,
            n=flags.n,
            threshold=flags.threshold,
            key=key,
        )
    print(result)
    if out:
        write_picture(out / "pairs.png", grid(result.pairs()))
        write_table(result.rename_axis([*result.index.names[:-1], "path"]).reset_index(), out / "audit.csv")
        write_table(result.individuals, out / "individuals.csv")


def _encoded(model: Model, photos: Photos, flags: SimpleNamespace, key: jax.Array) -> Samples:
    """At most `--n` of the photographs. Each is kept at the model's size, and read again for the classifier."""
    shuffled = np.random.default_rng(flags.seed).permutation(len(photos.names))
    rows = np.sort(shuffled[: max(flags.n, 0)])
    if not len(rows):
        raise DataError("There is no photograph to audit: check --image and --n.")
    if len(rows) < len(photos.names):
        LOG.info(f"Auditing {len(rows):,} of {len(photos.names):,} photographs, at random: raise --n for more.")
    pixels = np.stack([photos.framed(model, row) for row in rows])
    places = {photos.names[row]: row for row in rows}
    sources = Sources.of_files(
        [photos.names[row] for row in rows], lambda name: None if photos.is_framed else photos.open(places[name])
    )
    if photos.groups is not None:
        sources = sources.replace(groups=photos.groups[rows])
    return encode_pixels(model, pixels, photos.codes[rows], 0, key).replace(sources=sources)
