"""Python code that reproduces a view. All text from the user or the data goes through `repr`."""

import os

from causalgan_jax.explorer.distributions import ESTIMATE_SAMPLES
from causalgan_jax.explorer.question import SHOWN, Question
from causalgan_jax.explorer.view import Explorer, Side, Upload, View


def python_lines(explorer: Explorer, view: View) -> str:
    lines = _loading(explorer)
    lines.append(f"key = jax.random.key({view.question.seed})")
    for name, side in view.sides.items():
        if side.marginals:
            lines += _sampling(name, side)
    if view.edit.after is not None:
        lines += _editing(view.question, view.edit.upload)
    return "\n".join(lines)


def _loading(explorer: Explorer) -> list[str]:
    """A user's own image model must be imported, and named to `load`."""
    imports = ["import jax", "import causalgan_jax as cg"]
    arguments = repr(explorer.workdir)
    if explorer.model.image_model is not None:
        model_class = type(explorer.model.image_model)
        if not model_class.__module__.startswith("causalgan_jax."):
            imports.append(f"import {model_class.__module__}")
            arguments += f", image_models=[{model_class.__module__}.{model_class.__qualname__}]"
    return [*imports, "", f"params = cg.load({arguments})"]


def _sampling(name: str, side: Side) -> list[str]:
    arguments = "params"
    if side.do:
        arguments += f", do={side.do!r}"
    if side.given:
        arguments += f", given={side.given!r}"
    return [
        f"{name} = cg.sample({arguments}, n={SHOWN}, key=key)",
        f"{name}_table = cg.sample({arguments}, n={ESTIMATE_SAMPLES}, key=key, images=False).to_dataframe()",
    ]


def _editing(question: Question, upload: Upload | None) -> list[str]:
    counterfactual = f"after = cg.counterfactual(params, before, {question.edit!r}, key=key)"
    if upload is None:
        return [f"before = {question.source}[{question.row}]", counterfactual]
    hint = "" if question.folder else "  # a browser hides the folder: add it here, or in the field above"
    return [
        f"photo = {os.path.join(question.folder, upload.name)!r}{hint}",
        f"before = cg.encode(params, [photo], labels={question.known!r}, key=key)",
        counterfactual,
        "edited = after.at_full_size(params)[0]  # a PIL image",
    ]
