"""Samples as a data set on disk: PNG files, `labels.csv` and a contact sheet."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from etils import epath
from jaxtyping import Array
from tqdm import tqdm

from causalgan_jax import sheets
from causalgan_jax.controller.evidence import Assignment
from causalgan_jax.data.spreadsheet import write_table
from causalgan_jax.errors import RunError
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import sample

BLOCK = 512
ON_SHEET = 256


def export_samples(model: Model, out: epath.Path, do: Assignment, given: Assignment, *, n: int, key: Array) -> None:
    """Writes what `sample` returns for the same key, holding one block of images at a time."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise RunError(f"{out} is not empty: choose a new folder, so that nothing is overwritten or mixed up.")
    samples = sample(model, do, given, n=n, key=key, images=False)
    table = samples.to_dataframe()
    out.mkdir(parents=True, exist_ok=True)
    if model.generator is not None:
        files = [f"images/{number:06}.png" for number in range(n)]
        (out / "images").mkdir()
        codes = np.asarray(samples.codes)
        with ThreadPoolExecutor() as pool, tqdm(total=n, unit="image", delay=2, disable=None) as bar:
            for start in range(0, n, BLOCK):
                numbers = np.arange(start, min(start + BLOCK, n))
                noise = rendering.draw_image_noise(model, split_key(key).images, numbers)
                images = np.asarray(rendering.render(model, noise, codes[numbers]))
                if start == 0:
                    (out / "sheet.png").write_bytes(sheets.png(sheets.grid(images[:ON_SHEET], _caption(do, given))))
                paths = [out / files[number] for number in numbers]
                list(pool.map(lambda path, image: path.write_bytes(sheets.png(sheets.picture(image))), paths, images))
                bar.update(len(numbers))
        table.insert(0, "image_file" if "file" in map(canonical, table) else "file", files)
    write_table(table, out / "labels.csv")


def _caption(do: Assignment, given: Assignment) -> str:
    parts = [
        (word, ", ".join(f"{k}={v}" for k, v in values.items())) for word, values in (("do", do), ("given", given))
    ]
    return "  ".join(f"{word}({text})" for word, text in parts if text)
