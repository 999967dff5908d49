"""When two spellings name the same label."""

import re
import unicodedata
from collections.abc import Sequence

from causalgan_jax.errors import CausalGanError, QueryError, did_you_mean


def canonical(name: object) -> str:
    """One spelling for all the ways in which people type a name.

    >>> canonical(" Wearing Lipstick") == canonical("wearing_lipstick")
    True
    """
    return re.sub(r"[\s_]+", "_", visible(name)).casefold()


def visible(text: object) -> str:
    """Text as it looks: with accents composed, and without the zero-width characters that pasting can add."""
    return unicodedata.normalize("NFC", re.sub("[\u00ad\u200b\u200e\u200f\u2060\ufeff]", "", str(text))).strip()


def position(name: object, names: Sequence[str], error: type[CausalGanError] = QueryError) -> int:
    """The index of `name` in `names`, however it is spelled."""
    try:
        return [canonical(known) for known in names].index(canonical(name))
    except ValueError:
        raise error(f"Unknown label {name!r}: {did_you_mean(str(name), names)}") from None
