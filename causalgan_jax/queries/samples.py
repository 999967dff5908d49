"""Individuals: their labels, their images, and the noise that made them."""

import base64
import html
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float, UInt8

from causalgan_jax import sheets
from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Categorical, Label
from causalgan_jax.labels.names import position

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 32


class Origin(NamedTuple):
    """The photographs that were encoded, and the labels that they had."""

    photos: UInt8[Array, "n side side channels"]
    codes: Float[Array, "n labels"]


@jax.tree_util.register_pytree_node_class
class LabelValues(dict[str, Any]):
    """Label name -> array. A name may be spelled in any letter case, with spaces or underscores."""

    def __missing__(self, name: str) -> Any:
        return list(self.values())[position(name, list(self))]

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
        image_noise: the generator's noise.
    """

    schema: tuple[Label, ...] = struct.field(pytree_node=False)
    codes: Float[Array, "n labels"]  # a category's position, or a continuous value
    intervened: Bool[Array, "n labels"]
    label_noise: Float[Array, "n labels noise"]
    image_noise: Float[Array, "n noise"] | None = None
    images: UInt8[Array, "n side side channels"] | None = None
    origin: Origin | None = None

    @property
    def labels(self) -> LabelValues:
        """Each label's values, in the user's own units and words. Under `jit`, words are given by position."""
        codes = self.codes if is_traced(self.codes) else np.asarray(self.codes)
        return LabelValues({label.name: _values(label, codes[..., i]) for i, label in enumerate(self.schema)})

    def to_dataframe(self) -> "pd.DataFrame":
        """The labels as a table, with a row for each individual."""
        import pandas as pd

        return pd.DataFrame({name: np.asarray(values) for name, values in self.labels.items()})

    def caption(self, row: int) -> str:
        """One individual's labels, with those that were set marked as do(...)."""
        parts = zip(self.schema, np.asarray(self.codes)[row], np.asarray(self.intervened)[row], strict=True)
        return ", ".join(
            ("do({}={})" if is_set else "{}={}").format(label.name, label.text(code)) for label, code, is_set in parts
        )

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Samples":
        if isinstance(rows, int | np.integer):
            rows = [range(len(self))[rows]]
        if isinstance(rows, str):
            raise QueryError(f"Samples are indexed by row: for a label, write .labels[{rows!r}].")
        return jax.tree.map(lambda array: array[np.asarray(rows) if isinstance(rows, list) else rows], self)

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


def _values(label: Label, codes: Any) -> Any:
    if not is_traced(codes):
        values = label.values(codes)
        return values if values.dtype.kind == "U" else jax.device_put(values)
    if not isinstance(label, Categorical):
        return codes
    positions = codes.astype(int)
    return positions if isinstance(label.categories[0], str) else jnp.asarray(label.categories)[positions]
