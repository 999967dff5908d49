"""A data set of TensorFlow Datasets as a source: its scalar features are the table."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from etils import epy
from tqdm import tqdm

from causalgan_jax.data.cache import building, cache_entry, content_key, written_atomically
from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.data.sources.source import RowImages, Source
from causalgan_jax.data.sources.tfds_io import open_examples, prepare
from causalgan_jax.data.tables.splits import is_held_out
from causalgan_jax.data.tables.table import Table, check_size, missing_column
from causalgan_jax.errors import DataError, did_you_mean, first_line
from causalgan_jax.files.lock import awaited
from causalgan_jax.files.paths import as_path
from causalgan_jax.labels.names import canonical

with epy.lazy_imports():
    import tensorflow_datasets as tfds


def tfds_source(name: str, names: Sequence[str], cache: Path) -> Source:
    """Downloads and prepares the data set, under $TFDS_DATA_DIR, if that has not been done."""
    source = f"tfds:{name}"
    builder = _builder(name)
    features = dict(_leaves(builder.info.features))
    # A mistyped label should not cost a download.
    keys = [_label_key(label, features, source) for label in names]
    if not builder.is_prepared():
        with awaited(as_path(builder.data_dir_root) / ".causalgan_jax" / builder.name):
            # Another process may have prepared it during the wait.
            builder = _builder(name)
            if not builder.is_prepared():
                prepare(builder, source)
    splits = {str(split): info.num_examples for split, info in sorted(builder.info.splits.items())}
    check_size(source, sum(splits.values()), len(names))
    split_of = np.repeat(list(splits), list(splits.values()))
    place_in_split = np.concatenate([np.arange(count) for count in splits.values()])
    files = [path for split in splits for path in builder.info.splits[split].filepaths]
    if lost := [path for path in files if not as_path(path).exists()]:
        raise DataError(f"{source} is incomplete, without {lost[0].name}: delete {builder.data_dir} and run again.")
    entry = cache_entry(cache, "tfds labels", content_key(files, cache), keys)
    values = _cached_values(builder, splits, keys, entry)
    frame = pd.DataFrame({label: _column(values[key], features[key]) for label, key in zip(names, keys, strict=True)})

    @contextlib.contextmanager
    def pictures() -> Iterator[RowImages]:
        key = _image_key(features, source)
        with contextlib.ExitStack() as stack:
            examples = {split: stack.enter_context(open_examples(builder, split)) for split in splits}

            def read(row: int) -> bytes:
                example = examples[split_of[row]](int(place_in_split[row]))
                return b"".join(example[key].bytes_list.value)

            titles = [f"{split}[{place}]" for split, place in zip(split_of, place_in_split, strict=True)]
            yield RowImages(np.ones(len(titles), bool), ImageReader(source, titles, " ".join(titles), read, files))

    held_out = ~np.isin(split_of, _training_splits(list(splits)))
    return Source(Table.from_frame(frame, source), pictures, lambda: held_out, builder.data_path)


def _training_splits(splits: list[str]) -> list[str]:
    if "train" in splits:
        return ["train"]
    named = [split for split in splits if "train" in split.lower()]
    return named or [split for split in splits if split.isdecimal() or not is_held_out(split)] or splits


def _builder(name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError:
        cure = did_you_mean(name, tfds.list_builders(with_community_datasets=False))
        raise DataError(f"TensorFlow Datasets has no data set {name!r}: {cure}") from None
    except (ValueError, TypeError, AssertionError, ImportError, OSError) as error:
        raise DataError(f"tfds:{name} cannot be opened ({first_line(error)}): check data.path.") from None


def _leaves(features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Features under the flat names that the stored examples use, such as `attributes/Male`."""
    if isinstance(features, tfds.features.FeaturesDict):
        for name, feature in features.items():
            yield from _leaves(feature, f"{prefix}{name}/")
    else:
        yield prefix.removesuffix("/"), features


def _label_key(name: str, features: Mapping[str, Any], source: str) -> str:
    """A label is named by a feature's flat name, or by the last part of it."""
    scalars = [key for key, f in features.items() if isinstance(f, tfds.features.Tensor) and f.shape == ()]
    short = {key: key.rpartition("/")[2] for key in scalars}
    keys = [key for key in scalars if canonical(key) == canonical(name)]
    keys = keys or [key for key in scalars if canonical(short[key]) == canonical(name)]
    if not keys:
        raise missing_column(source, name, list(short.values()))
    if len(keys) > 1:
        raise DataError(f"{source} has both {keys[0]} and {keys[1]}: use one of these names for {name!r}.")
    return keys[0]


def _image_key(features: Mapping[str, Any], source: str) -> str:
    keys = [key for key, feature in features.items() if isinstance(feature, tfds.features.Image)]
    if "image" in keys:
        return "image"
    if len(keys) == 1:
        return keys[0]
    raise DataError(
        f"{source} has {len(keys)} image features and none called 'image': choose another data set, "
        "or set gan.steps=0 to train on labels alone."
    )


def _cached_values(builder: Any, splits: Mapping[str, int], keys: Sequence[str], entry: Path) -> pd.DataFrame:
    """Each example holds its labels with its image, so reading labels reads every shard. The result is cached."""
    path = entry.with_suffix(".parquet")
    with contextlib.suppress(OSError, ValueError):
        return pd.read_parquet(io.BytesIO(path.read_bytes()))
    values: dict[str, list[Any]] = {key: [] for key in keys}
    with tqdm(
        total=sum(splits.values()), desc="Reading labels", unit="row", delay=1, mininterval=1, leave=False
    ) as bar:
        for split, count in splits.items():
            with open_examples(builder, split) as example:
                for features in map(example, range(count)):
                    bar.update()
                    for key, column in values.items():
                        column.append(_scalar(features[key]))
    frame = pd.DataFrame(values)
    with building(entry), written_atomically(path) as file:
        file.write(frame.to_parquet())
    return frame


def _scalar(feature: Any) -> Any:
    kind = feature.WhichOneof("kind")
    value = next(iter(getattr(feature, kind).value), None) if kind else None
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _column(values: pd.Series, feature: Any) -> pd.Series:
    """Classes by their names. TFDS marks an unlabelled example with -1, which pandas reads as missing."""
    if not isinstance(feature, tfds.features.ClassLabel):
        return values
    return values.map(dict(enumerate(feature.names or range(values.max() + 1)))).astype("category")
