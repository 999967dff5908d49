"""`causalgan audit`."""

import contextlib
import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd

from causalgan_jax.analysis.audit import audit
from causalgan_jax.commands.assignments import names, split_pair
from causalgan_jax.commands.loading import imported, load_model
from causalgan_jax.commands.photos import Photos, named_photos
from causalgan_jax.data.load import source_table
from causalgan_jax.data.tables.derived import with_derived
from causalgan_jax.data.tables.reading import as_table
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import ConfigError, DataError, RunError
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.pictures import write_picture
from causalgan_jax.labels.names import canonical
from causalgan_jax.log import LOG
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.abduction import encode_pixels
from causalgan_jax.queries.grids import grid
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.sources import Sources
from causalgan_jax.queries.tables import Records, records_of_table
from causalgan_jax.training.run_folder import RunFolder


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
    by = names(flags.by, model.labels)
    target, positive = split_pair(flags.target or "", model.labels)
    label_names = set(map(canonical, model.graph.names))
    columns = [name for name in (*by, target) if name and canonical(name) not in label_names]
    has_photos = flags.image or flags.table or flags.held_out
    with named_photos(model, flags) if has_photos else contextlib.nullcontext() as photos:
        result = audit(
            model,
            classifier,
            label,
            values=names([values]) or None,
            samples=None if photos is None else _encoded(model, photos, columns, flags, key),
            by=by,
            target={target: positive} if positive else target or None,
            paths=flags.paths,
            output=int(flags.output) if flags.output and flags.output.isdecimal() else flags.output,
            n=flags.n,
            threshold=flags.threshold,
            key=key,
        )
    print(result)
    if out:
        write_picture(out / "pairs.png", grid(result.pairs()))
        write_table(_with_index(result, "path"), out / "audit.csv")
        write_table(result.individuals, out / "individuals.csv")
        if result.rates is not None:
            write_table(_with_index(result.rates, "measure"), out / "rates.csv")


def _with_index(table: pd.DataFrame, title: str) -> pd.DataFrame:
    """The table with its subgroups and its rows' names as columns. The last of these gets the `title`."""
    return table.reset_index(names=[*table.index.names[:-1], title], allow_duplicates=True)


def _encoded(model: Model, photos: Photos, columns: Sequence[str], flags: SimpleNamespace, key: jax.Array) -> Samples:
    """At most `--n` of the photographs. Each is kept at the model's size, and read again for the classifier."""
    shuffled = np.random.default_rng(flags.seed).permutation(len(photos.names))
    rows = np.sort(shuffled[: max(flags.n, 0)])
    if not len(rows):
        raise DataError("There is no photograph to audit: check --image and --n.")
    if len(rows) < len(photos.names):
        LOG.info(f"Auditing {len(rows):,} of {len(photos.names):,} photographs, at random: raise --n for more.")
    places = {photos.names[row]: row for row in rows}
    sources = Sources.of_files(
        [photos.names[row] for row in rows], lambda name: None if photos.is_framed else photos.open(places[name])
    )
    sources = sources.replace(is_given=~np.isnan(photos.codes[rows]))
    if photos.groups is not None:
        sources = sources.replace(groups=photos.groups[rows])
    if columns and photos.rows is not None:
        sources = sources.replace(records=_records(model, columns, photos.rows[rows], flags))
    pixels = np.stack([photos.framed(model, row) for row in rows])
    return encode_pixels(model, pixels, photos.codes[rows], 0, key).replace(sources=sources)


def _records(model: Model, columns: Sequence[str], rows: np.ndarray, flags: SimpleNamespace) -> Records:
    """These rows of `--table` or of the run's own table, read with the `columns` that the graph lacks."""
    wanted = [*model.graph.names, *columns]
    if flags.held_out:
        table = source_table(RunFolder(flags.workdir).config().data, wanted)
    else:
        table = as_table(flags.table, wanted)
    table = with_derived(table, columns, {})
    return records_of_table(dataclasses.replace(table, frame=table.frame.iloc[rows]))
