"""`causalgan edit`: counterfactuals of photographs on disk, a few at a time."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
from etils import epath
from PIL import Image
from tqdm import tqdm

from causalgan_jax import sheets
from causalgan_jax.commands.assignments import assignment, interventions, names
from causalgan_jax.commands.loading import load_model
from causalgan_jax.commands.photos import named_photos
from causalgan_jax.controller.inference.evidence import by_position
from causalgan_jax.data.images.decoding import READ_SUFFIXES
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import DataError, RunError
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.pictures import write_picture
from causalgan_jax.model import framing
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.abduction import encode_pixels
from causalgan_jax.queries.counterfactuals import counterfactual, describe_changes
from causalgan_jax.queries.samples import Samples

TABLE = "edits.csv"
FIRST_COLUMNS = "edited_file", "source_file"


def run(flags: SimpleNamespace) -> None:
    model = load_model(flags)
    framing.photo_format(model)  # refuses a model that cannot edit
    do = interventions(model.labels, flags.do)
    hold = names(flags.hold, model.labels)
    source = as_path(flags.image) if flags.image else None
    out = as_path(flags.out)
    is_data_set = bool(flags.table or flags.held_out)
    with named_photos(model, flags) as photos:
        is_single = not is_data_set and source is not None and not source.is_dir()
        targets = [_single_target(out)] if is_single else _targets(photos.names, out)
        if source == out or (is_single and source == _full_size(out)):
            raise DataError(
                f"{out} would replace the input: choose another --out, so that no photograph is overwritten."
            )
        for index, value in by_position(model.labels, assignment(flags.labels, model.labels)).items():
            photos.codes[:, index] = model.labels[index].code(value)
        tables = []
        with tqdm(total=len(targets), unit="image", delay=2, disable=None if is_data_set else True) as bar:
            for number, (rows, pixels) in enumerate(photos.blocks(model, skip=not is_single)):
                key = jax.random.fold_in(jax.random.key(flags.seed), number)
                before = encode_pixels(model, pixels, photos.codes[rows], flags.refine, key)
                after = counterfactual(model, before, do, cut=flags.cut, hold=hold, key=key)
                before, after = jax.device_get((before, after))
                for place, row in enumerate(rows):
                    photo = photos.open(row)
                    _write(model, None if photos.is_framed else photo, before[place], after[place], targets[row])
                    if not is_data_set:
                        changes = describe_changes(model, before[place], after[place], do)
                        _print_edit(photos.names[row], targets[row], [*_crop_note(model, photo), *changes])
                tables.append(after.to_record(factual=True).set_axis(rows))
                bar.update(rows[-1] + 1 - bar.n)
    if not tables:
        raise DataError(f"{source} holds no readable image: give a folder of {', '.join(READ_SUFFIXES)} files.")
    if not is_single:
        _write_labels(pd.concat(tables), photos.names, targets, out)


def _print_edit(name: str, target: epath.Path, notes: Sequence[str]) -> None:
    print(f"{name} -> {target}, and at full size {_full_size(target)}")
    for note in notes:
        print(f"  {note}")


def _write_labels(labels: pd.DataFrame, sources: Sequence[str], targets: Sequence[epath.Path], out: epath.Path) -> None:
    """`labels` is indexed by each photograph's position in `sources` and `targets`."""
    pairs = [(str(_full_size(targets[row]).relative_to(out)), sources[row]) for row in labels.index]
    files = pd.DataFrame(pairs, columns=FIRST_COLUMNS)
    write_table(pd.concat([files, labels.reset_index(drop=True)], axis=1), out / TABLE)
    print(f"Wrote {len(labels):,} edits to {out}, and their labels to {out / TABLE}")


def _write(model: Model, photo: Image.Image | None, before: Samples, after: Samples, target: epath.Path) -> None:
    pair = np.concatenate([np.asarray(before.images), np.asarray(after.images)])
    write_picture(target, sheets.sheet([pair]))
    edited = framing.at_full_size(model, photo, pair[0], pair[1], after.fields) if photo else sheets.picture(pair[1])
    write_picture(_full_size(target), edited)


def _crop_note(model: Model, photo: Image.Image) -> list[str]:
    left, top, right, bottom = framing.square_of(model, photo)
    if right - left >= max(photo.size):
        return []
    return [f"cropped to columns {left} to {right} and rows {top} to {bottom}, as the sheet shows"]


def _full_size(sheet: epath.Path) -> epath.Path:
    return sheet.with_name(f"{sheet.stem}.full.png")


def _single_target(out: epath.Path) -> epath.Path:
    if out.suffix.lower() != ".png":
        raise DataError(f"The result is a PNG file, and {out.name} is not named as one: end --out in .png.")
    return out


def _targets(files: Sequence[str], out: epath.Path) -> list[epath.Path]:
    """Subfolders are kept. A zip may name a file outside its own folder, so such parts of a name are dropped."""
    if (out / TABLE).is_file() and not (out / TABLE).read_bytes().startswith(",".join(FIRST_COLUMNS).encode()):
        raise RunError(f"{out / TABLE} exists, and was not written by causalgan: choose another --out, or remove it.")
    files = ["/".join(part for part in re.split(r"[/\\:]", name) if part.strip(".")) for name in files]
    stems = [str(PurePosixPath(name).with_suffix("")) for name in files]
    # The suffixes are kept if two outputs would otherwise share a name. Numbers are the last resort.
    for choice in (stems, files):
        outputs = [*choice, *(f"{name}.full" for name in choice)]
        if len(set(outputs)) == len(outputs):
            return [out / f"{name}.png" for name in choice]
    return [out / f"{number:06}.png" for number in range(len(files))]
