"""The Python that reproduces a view. All that a user or a data set supplied goes through `repr`."""

from collections.abc import Iterable

from causalgan_jax.explorer.figures import COUNTED
from causalgan_jax.explorer.question import SHOWN, Question


def opening(workdir: str, seed: int) -> list[str]:
    return [
        "import jax",
        "import causalgan_jax as cg",
        "",
        f"params, key = cg.load({workdir!r}), jax.random.key({seed})",
    ]


def sampling(question: Question, sides: Iterable[str]) -> list[str]:
    shown, counted = [], []
    for side in sides:
        do, given = question.sides()[side]
        call = "cg.sample(params" + (f", do={do!r}" if do else "") + (f", given={given!r}" if given else "")
        shown.append(f"{side} = {call}, n={SHOWN}, key=key)")
        counted.append(f"{side}_counted = {call}, n={COUNTED}, key=key, images=False).to_dataframe()")
    return shown + counted


def choosing(question: Question) -> list[str]:
    return [f"before = {question.source}[{question.row}]"]


def encoding(file_name: str, question: Question) -> list[str]:
    return [f"before = cg.encode(params, [{file_name!r}], labels={question.known!r}, key=key)"]


def editing(question: Question) -> list[str]:
    return [f"after = cg.counterfactual(params, before, {question.edit!r})"]
