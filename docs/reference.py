"""Makes reference.md from the docstrings: `python -m docs.reference`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import causalgan_jax as cg

PAGE = Path(__file__).with_suffix(".md")
OPENING = """# API reference

Everything here is under `causalgan_jax`, imported as `cg`.
`python -m docs.reference` makes this page from the docstrings."""
SAMPLES_MEMBERS = ("labels", "to_dataframe", "save", "at_full_size", "caption")


def page():
    public = [getattr(cg, name) for name in cg.__all__]
    sections = [OPENING, "## Functions"]
    sections += [entry(f"### `{signature(function)}`", function) for function in public if inspect.isfunction(function)]

    sections.append("## Classes")
    sections += class_entries(cg.Model, ())
    sections += class_entries(cg.Samples, SAMPLES_MEMBERS)
    sections += class_entries(cg.ImageModel, public_methods(cg.ImageModel))

    errors = [error for error in public if inspect.isclass(error) and issubclass(error, Exception)]
    sections += ["## Errors and warnings", error_table(errors)]
    return "\n\n".join(sections) + "\n"


def signature(function):
    """The signature without its annotations, since the text gives the shapes."""
    arguments = ast.parse(inspect.getsource(function)).body[0].args
    for argument in (*arguments.args, *arguments.kwonlyargs):
        argument.annotation = None
    return f"{function.__name__}({ast.unparse(arguments)})"


def public_methods(cls):
    return [name for name in vars(cls) if not name.startswith("_") and inspect.isroutine(getattr(cls, name))]


def class_entries(cls, members):
    entries = [entry(f"### `{cls.__name__}`", cls)]
    return entries + [entry(f"#### `{cls.__name__}.{name}`", getattr(cls, name)) for name in members]


def entry(heading, documented):
    description, _, example = inspect.getdoc(documented).partition("\n\nExample:\n")
    paragraphs = [paragraph(text) for text in description.split("\n\n")]
    if example:
        code = textwrap.dedent(example).strip()
        # The import makes the example a doctest, and the blank line ends its expected output.
        paragraphs.append(f"```pycon\n>>> from causalgan_jax import *\n{code}\n\n```")
    return "\n\n".join([heading, *paragraphs])


def paragraph(text):
    heading, _, body = text.partition("\n")
    body = textwrap.dedent(body)
    if heading in ("Args:", "Attributes:", "Raises:"):
        return f"**{heading[:-1]}**\n\n" + re.sub(r"(?m)^(\w+):", r"- `\1`:", body)
    return f"**Returns:** {body}" if heading == "Returns:" else text


def error_table(errors):
    rows = ["| name | is a | meaning |", "| --- | --- | --- |"]
    for error in errors:
        meaning = " ".join(inspect.getdoc(error).split())  # a cell cannot hold a line break
        rows.append(f"| `{error.__name__}` | `{error.__base__.__name__}` | {meaning} |")
    return "\n".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
