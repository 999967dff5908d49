"""Individuals: their labels, their images, and the noise that made them."""

import base64
import html
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.arrays.chunks import is_traced, numpy_unless_traced
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Latent
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.rewiring import Edge
from causalgan_jax.controller.model.sampling import Draw
from causalgan_jax.errors import QueryError
from causalgan_jax.files.animations import write_animation
from causalgan_jax.files.paths import PathLike, as_path
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import canonical, position
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.regions import Region
from causalgan_jax.queries.sources import Sources
from causalgan_jax.queries.values import values_of

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 32  # the most individuals in a notebook's sheet, or in a row of a grid


class Origin(NamedTuple):
    """The photographs that were encoded, and the labels that they had."""

    photos: UInt8[Array, "n side side channels"]
    codes: Float[Array, "n labels"]


@jax.tree_util.register_pytree_node_class
class LabelValues(dict[str, Any]):
    """Label name -> array. A name may be spelled in any letter case, with spaces or underscores."""

    def __missing__(self, name: str) -> Any:
        return list(self.values())[position(name, list(self))]

    def __contains__(self, name: object) -> bool:
        return canonical(name) in map(canonical, self)

    def get(self, name: str, default: Any = None) -> Any:
        return default if name not in self else self[name]  # noqa: SIM401

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        return list(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: list[Any]) -> "LabelValues":
        return cls(zip(names, values, strict=True))


class Samples(struct.PyTreeNode):
    """Individuals, as a pytree whose every leaf has one row for each. Index it like an array: `samples[:8]`.

    Attributes:
        images: uint8 `[n, side, side, channels]`, or `None` if none were asked for or trained.
        codes: `[n, labels]` in the graph's order: a category's position, or a continuous value.
        intervened: `[n, labels]`, true where a value was set.
        label_noise: the noise from which the labels follow.
        image_noise: the image model's latent, which for the GAN is an array `[n, noise]`. A VAE's is longer for
            a photograph, by its detail. The editor's is the photograph with its factual labels.
    """

    schema: tuple[Label, ...] = struct.field(pytree_node=False)
    codes: Float[Array, "n labels"]  # a category's position, or a continuous value
    intervened: Bool[Array | np.ndarray, "n labels"]
    label_noise: Float[Array, "n noise"]
    factual: Float[Array, "n labels"]  # the codes before any counterfactual
    fingerprints: UInt32[Array | np.ndarray, "n 2"]  # those of the model that the individuals came from
    image_noise: Latent = None
    images: UInt8[Array, "n side side channels"] | None = None
    origin: Origin | None = None
    fields: Fields | None = None  # with which the editor made the images from the origin's photographs
    sources: Sources | None = None
    kept: tuple[Region, ...] = ()  # one for each counterfactual that was given a mask
    hidden: Float[Array, "n hidden"] | None = None  # hidden causes, then what the effect of each cut edge saw
    cut: tuple[Edge, ...] = struct.field(pytree_node=False, default=())
    functions: tuple[tuple[int, Any], ...] = struct.field(pytree_node=False, default=())  # those in force, by label
    natural: Float[Array, "n functions"] | None = None  # what each was applied to; NaN if that value had been set

    @classmethod
    def of_draw(
        cls,
        model: Model,
        controller: Controller,
        drawn: Draw,
        imposed: Collection[int] = (),
        cut: tuple[Edge, ...] = (),
        functions: tuple[tuple[int, Any], ...] = (),
    ) -> "Samples":
        """`controller` is the model's, as the question has rewired it."""
        codes, noise = numpy_unless_traced((drawn.codes, drawn.noise))
        n = len(codes)
        label_count = len(model.labels)
        kept_count = len(model.controller.nodes) + len(cut)  # with the hidden causes, and the cut edges' stand-ins
        is_imposed = np.isin(np.arange(label_count), list(imposed))
        natural_nodes = [controller.parents[index][0] for index, _ in functions]
        samples = cls(
            schema=model.labels,
            codes=codes[:, :label_count],
            intervened=np.broadcast_to(is_imposed, (n, label_count)),
            label_noise=noise,
            factual=codes[:, :label_count],
            fingerprints=np.broadcast_to(model.fingerprints, (n, 2)),
            hidden=codes[:, label_count:kept_count] if kept_count > label_count else None,
            cut=cut,
            functions=functions,
            natural=codes[:, natural_nodes] if functions else None,
        )
        return jax.device_put(samples)

    @property
    def labels(self) -> LabelValues:
        """Each label's values, in the user's own units and words. Under `jit`, words are given by position."""
        codes = numpy_unless_traced(self.codes)
        return LabelValues({label.name: values_of(label, codes[..., i]) for i, label in enumerate(self.schema)})

    def to_dataframe(self) -> "pd.DataFrame":
        """The labels as a table, with a row for each individual."""
        import pandas as pd

        return pd.DataFrame({name: np.asarray(values) for name, values in self.labels.items()})

    def to_record(self, *, factual: bool) -> "pd.DataFrame":
        """The table that `save` writes: the labels and, if asked for, the source files and the factual labels."""
        table = self.to_dataframe()
        if factual:
            for name, values in self.replace(codes=self.factual).labels.items():
                table.insert(table.shape[1], unused_title(f"factual_{name}", table), np.asarray(values))
        if self.sources is not None and any(files := self.sources.paths()):
            table.insert(0, unused_title("source", table), files)
        return table

    def save(self, folder: PathLike) -> None:
        """Writes `images/*.png`, `labels.csv` and `sheet.png` in a new or empty folder, as `causalgan sample` does.

        For counterfactuals the table also has the labels as they were, as `factual_LABEL`, and for photographs that
        were read from files their `source`. Photographs keep their own size, so those files are read again.

        A name that ends in `.gif` gives an animation instead, with the individuals as its frames.
        """
        from causalgan_jax.data.sample_folder import write_samples

        out = as_path(folder)
        if out.suffix.lower() == ".gif":
            if self.images is None or not len(self):
                raise QueryError("These samples have no images to animate: give samples that were drawn with them.")
            write_animation(out, list(self._pictures()))
            return
        may_be_edited = self.origin is not None or not np.array_equal(self.factual, self.codes)
        table = self.to_record(factual=may_be_edited)
        if self.images is None:
            write_samples(out, table, None)
        elif self.sources is None:
            write_samples(out, table, [np.asarray(self.images)])
        else:
            one_at_a_time = (np.atleast_3d(np.asarray(picture))[None] for picture in self._pictures())
            write_samples(out, table, one_at_a_time, on_sheet=np.asarray(self.images))

    def at_full_size(self, params: Model) -> list[Image.Image]:
        """Encoded photographs at their own size and framing, with any counterfactual change carried onto them."""
        if self.origin is None or self.sources is None:
            raise QueryError("Only photographs have a full size: get these samples from encode, outside jit.")
        return list(self._pictures(params))

    def _pictures(self, model: Model | None = None) -> Iterator[Image.Image]:
        """Each image at the largest size that it has."""
        images = np.asarray(self.images)
        if self.origin is not None and self.sources is not None and (model := model or self.sources.model):
            return self.sources.edited(model, np.asarray(self.origin.photos), images, self.fields, self.kept)
        return map(sheets.picture, images)

    def caption(self, row: int) -> str:
        """One individual's labels, with those that were set marked as do(...)."""
        codes = np.asarray(self.codes)[row]
        intervened = np.asarray(self.intervened)[row]
        parts = []
        for label, code, is_set in zip(self.schema, codes, intervened, strict=True):
            text = f"{label.name}={label.text(code)}"
            parts.append(f"do({text})" if is_set else text)
        return ", ".join(parts)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Samples":
        if isinstance(rows, str):
            raise QueryError(f"Samples are indexed by row: for a label, write .labels[{rows!r}].")
        if is_traced(rows):
            return jax.tree.map(lambda array: jnp.asarray(array)[jnp.atleast_1d(rows)], self)
        if not isinstance(rows, slice):
            rows = self._row_numbers(np.asarray(rows))
        return jax.tree.map(lambda array: array[rows], self)

    def _row_numbers(self, rows: np.ndarray) -> Int[np.ndarray, " chosen"]:
        """NumPy checks the bounds here, which JAX would clamp."""
        if not rows.size:
            rows = rows.astype(int)  # an empty list becomes an array of floats
        numbers = np.atleast_1d(np.arange(len(self))[rows])
        if numbers.ndim > 1:
            raise IndexError("Samples take one row number, a slice, a mask or a flat list of row numbers.")
        return numbers

    def __repr__(self) -> str:
        images = None if self.images is None else self.images.shape
        return f"Samples(n={len(self)}, labels={[label.name for label in self.schema]}, images={images})"

    def _repr_html_(self) -> str:
        """A captioned sheet, in a notebook."""
        if self.images is None:
            return self.to_dataframe().to_html(max_rows=SHOWN)
        pngs = [base64.b64encode(sheets.png(sheets.picture(image))) for image in np.asarray(self.images)[:SHOWN]]
        figures = [
            '<figure style="width:128px;margin:4px;font-size:10px;overflow-wrap:anywhere">'
            f'<img width="128" src="data:image/png;base64,{png.decode()}">'
            f"<figcaption>{html.escape(self.caption(row))}</figcaption></figure>"
            for row, png in enumerate(pngs)
        ]
        return f'<p>{len(figures)} of {len(self)}</p><div style="display:flex;flex-wrap:wrap">{"".join(figures)}</div>'


def unused_title(title: str, table: "pd.DataFrame") -> str:
    while canonical(title) in map(canonical, table):
        title = f"{title}_column"
    return title
