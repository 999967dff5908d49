"""Labels and their values as they are typed."""

from collections.abc import Sequence

from causalgan_jax.errors import QueryError


def assignment(texts: Sequence[str]) -> dict[str, str]:
    """`["Male=1,Young=0", "Bald=1"]` as a dict. A comma that no `=` follows is part of a value."""
    values: dict[str, str] = {}
    for text in texts:
        pairs: list[str] = []
        for part in text.split(","):
            if pairs and "=" in pairs[-1] and "=" not in part:
                pairs[-1] += f",{part}"
            else:
                pairs.append(part)
        for pair in pairs:
            name, equals, value = (piece.strip() for piece in pair.partition("="))
            if not (name and equals and value):
                raise QueryError(f"{pair!r} is not LABEL=VALUE: write, for example, Male=1.")
            if values.setdefault(name, value) != value:
                raise QueryError(f"{name} is named twice: give it one value.")
    return values
