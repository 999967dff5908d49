"""`causalgan sample`: more samples than memory holds, written as they are drawn."""

from types import SimpleNamespace

import jax
import numpy as np
from etils import epath
from jaxtyping import Array

from causalgan_jax.commands.assignments import interventions, names, observations
from causalgan_jax.commands.loading import load_model
from causalgan_jax.controller.inference.evidence import Assignment
from causalgan_jax.data.sample_folder import write_samples
from causalgan_jax.files.paths import as_path
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.interventions import Names
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import sample

BLOCK = 512


def run(flags: SimpleNamespace) -> None:
    model = load_model(flags)
    do = interventions(model.labels, flags.do)
    given = observations(model.labels, flags.given)
    hold = names(flags.hold, model.labels)
    key = jax.random.key(flags.seed)
    export_samples(model, as_path(flags.out), do, given, n=flags.n, key=key, cut=flags.cut, hold=hold)
    print(f"Wrote {flags.n:,} samples to {flags.out}")


def export_samples(
    model: Model,
    out: epath.Path,
    do: Assignment,
    given: Assignment,
    *,
    n: int,
    key: Array,
    cut: Names = (),
    hold: Names = (),
) -> None:
    """Writes what `sample` returns for the same key, holding one block of images at a time."""
    samples = sample(model, do, given, n=n, key=key, images=False, cut=cut, hold=hold)
    codes = np.asarray(samples.codes)

    def block(start: int) -> np.ndarray:
        numbers = np.arange(start, min(start + BLOCK, n))
        latents = rendering.draw_latents(model, split_key(key).images, numbers)
        return np.asarray(rendering.draw_images(model, latents, codes[numbers]))

    blocks = map(block, range(0, n, BLOCK)) if model.image_model else None
    write_samples(out, samples.to_dataframe(), blocks, _caption(do, given))


def _caption(do: Assignment, given: Assignment) -> str:
    parts = []
    for word, values in {"do": do, "given": given}.items():
        if values:
            pairs = ", ".join(f"{name}={value}" for name, value in values.items())
            parts.append(f"{word}({pairs})")
    return "  ".join(parts)
