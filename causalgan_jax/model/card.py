"""The model card that `save` writes, in the form that the Hugging Face hub shows."""

import re
import zlib
from collections.abc import Sequence

from etils import epath

from causalgan_jax.files.whole import write_whole
from causalgan_jax.model.definition import Model

CARD_FILE = "README.md"
_OPENING = "---\nlibrary_name: causalgan-jax\ntags: [causal-inference, gan, jax]\n---\n"
_READER = "\nTo read photographs' labels, it also holds the generator that was trained on the data's images."


def write_card(model: Model, folder: epath.Path, pooled_labels: Sequence[str]) -> None:
    """A card that somebody wrote or changed stays as it is."""
    path = folder / CARD_FILE
    if not path.exists() or (old := path.read_bytes()) == _sealed(old.rpartition(b"<!--")[0]):
        write_whole(path, _sealed(_card(model, pooled_labels).encode()))


def _sealed(content: bytes) -> bytes:
    return content + f"<!-- as written by save: {zlib.crc32(content):08x} -->\n".encode()


def _card(model: Model, pooled_labels: Sequence[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))

    side = model.image_model and model.image_model.shape[0]
    draws = f"labels and {side}x{side} images" if side else "labels, without images,"
    rows = [
        f"| {plain(label.name)} | {label.kind} | {plain(', '.join(causes))} |"
        for label, causes in zip(model.labels, model.graph.to_dict().values(), strict=True)
    ]
    hidden = [f"\nA hidden cause is assumed for {plain(' and '.join(names))}." for names in model.graph.confounded()]
    pooled = [f"\nThe rare values of {plain(name)} were pooled or left out." for name in pooled_labels]
    reader = [_READER] if model.label_reader else []
    return "\n".join(
        [
            _OPENING,
            "# A CausalGAN model\n",
            f"It draws {draws} under conditions, interventions and counterfactuals.\n",
            "```python\nimport causalgan_jax as cg\n",
            'samples = cg.sample(cg.load("hf://OWNER/NAME"))  # or this folder\n```\n',
            "| label | type | causes |\n| --- | --- | --- |",
            *rows,
            *hidden,
            *pooled,
            *reader,
            "\nIts causal answers hold only if this graph does. The file holds weights, the names of the categories "
            "that at least ten people have, each numeric label's smoothed distribution, and which combinations of "
            "causes are common. It holds no row of the table, but it is not differentially private. Before sharing "
            "it, add the data's source and terms here.\n\n",
        ]
    )
