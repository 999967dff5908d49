"""Labels and images as a data set on disk, which we and Hugging Face's `datasets` both read."""

import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from etils import epath
from tqdm import tqdm

from causalgan_jax import sheets
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import RunError
from causalgan_jax.labels.names import canonical

ON_SHEET = 256


def write_samples(
    out: epath.Path,
    table: pd.DataFrame,
    blocks: Iterable[np.ndarray] | None,
    caption: str = "",
    on_sheet: np.ndarray | None = None,
) -> None:
    """`blocks` gives the rows' images, any number at a time. After a failure the folder is empty again.

    The sheet shows the first block, or else the images `on_sheet`.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunError(f"{out} is not empty: choose a new folder, so that nothing is overwritten or mixed up.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        if blocks is not None:
            table = _with_images(out, table, blocks, caption, on_sheet)
        write_table(table, out / "labels.csv")
    except BaseException:
        if (out / "images").exists():
            (out / "images").rmtree()
        for name in ("sheet.png", "labels.csv"):
            (out / name).unlink(missing_ok=True)
        raise


def _with_images(
    out: epath.Path, table: pd.DataFrame, blocks: Iterable[np.ndarray], caption: str, on_sheet: np.ndarray | None
) -> pd.DataFrame:
    """Writes the images, and returns the table with a column of their files."""
    names = [f"{number:06}.png" for number in range(len(table))]
    (out / "images").mkdir()
    paths = (out / "images" / name for name in names)
    with ThreadPoolExecutor() as pool, tqdm(total=len(table), unit="image", delay=2, disable=None) as bar:
        for number, images in enumerate(blocks):
            if number == 0 and len(images):
                shown = images if on_sheet is None else on_sheet
                (out / "sheet.png").write_bytes(sheets.png(sheets.grid(shown[:ON_SHEET], caption)))
            list(pool.map(_write_image, images, paths))
            bar.update(len(images))
    (out / "images" / "metadata.jsonl").write_text(_metadata(table, names))
    column = "image_file" if "file" in map(canonical, table) else "file"
    return pd.DataFrame({column: [f"images/{name}" for name in names], **table})


def _write_image(pixels: np.ndarray, path: epath.Path) -> None:
    path.write_bytes(sheets.png(sheets.picture(pixels)))


def _metadata(table: pd.DataFrame, files: list[str]) -> str:
    """The labels for Hugging Face, as JSON lines. In a CSV, our guards against formulas would be read as values."""
    # A float32 is written with its own shortest digits: 0.1, not 0.10000000149.
    floats = {title: table[title].astype(str).astype(float) for title in table.select_dtypes(np.float32)}
    reserved = {title: f"{title}_label" for title in table if title in ("file_name", "image")}
    frame = pd.DataFrame({**table, **floats}).rename(columns=reserved).assign(file_name=files)
    return "".join(f"{json.dumps(record)}\n" for record in frame.to_dict("records"))
