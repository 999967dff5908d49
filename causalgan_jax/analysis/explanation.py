"""`explain`: what would have changed a classifier's decision for one image."""

import collections
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from causalgan_jax.analysis.audit.classifying import BLOCK, Classifier, classify
from causalgan_jax.analysis.audit.heads import Reading, is_never_given, read_outputs, require_finite
from causalgan_jax.analysis.flips import MAX_COMBINATIONS, MAX_FLIPS, Do, Search, Trial
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import ancestors, descendants
from causalgan_jax.log import LOG
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.abduction import encode
from causalgan_jax.queries.counterfactuals import counterfactual, replayed
from causalgan_jax.queries.interventions import Intervention
from causalgan_jax.queries.samples import Samples

COLUMNS = ["do", "distance", "score", "follows"]


class Explanation(pd.DataFrame):
    """The table that `explain` returns, with `pairs` behind it."""

    _pairs: Any = None

    def pairs(self) -> dict[str, Samples]:
        """For `grid`: the image beside its edit, for each row. Without rows, the image alone."""
        return self._pairs

    def __repr__(self) -> str:
        return self.attrs["limits"] if self.empty else self.to_string(float_format="{:.3g}".format)


def explain(
    params: Model,
    classifier: Classifier,
    photo: Any,
    *,
    threshold: float | None = None,
    output: int | str | None = None,
    key: Array | None = None,
) -> Explanation:
    """The smallest interventions that change a classifier's decision for one image.

    Each is a counterfactual, so the descendants of the labels that are set follow. Every label is tried alone.
    If none flips the decision, up to 256 pairs of the most promising values are tried, and then as many triples.
    A number is tried on a grid over its training range, and then moved back to the nearest value that still flips it.

    Args:
        params: a model with a generator.
        classifier: as in `audit`.
        photo: an array, a PIL image or a path, whose labels the model reads. Or `Samples` with one row, such as
            `encode(params, [photo], labels)`.
        threshold: above which the decision is yes. By default it follows from the kind of output.
        output: the class to explain, as in `audit`.
        key: a JAX key, which draws a photograph's label noise. Without one, every call gives the same result.

    Returns:
        A DataFrame of up to 16 interventions, nearest first, which is empty if none was found. `do` is a dict for
        `counterfactual`, `score` is the new score, and `follows` has the other labels that change. In `distance`, a
        number counts its standard deviations, an ordinal label its steps, and any other label 1.
        `grid(result.pairs())` shows the pictures. `attrs` has the image's own `score` and `decision`, and `limits`,
        which says what was tried.
    """
    require_finite(threshold)
    person = _one_person(params, photo, jax.random.key(0) if key is None else key)
    trials = _Trials(params, person, classifier, output, threshold)
    indices, unidentified = _candidates(params)
    search = Search(params.labels, np.asarray(person.codes)[0].tolist(), trials.attempt)
    flips = search.flips(indices)

    rows = []
    pairs = {}
    for flip in flips:
        do = {params.graph.names[index]: _value(params, index, code) for index, code in flip.do.items()}
        edited = counterfactual(params, person, do)
        codes = enumerate(np.asarray(edited.codes)[0].tolist())
        follows = {index: code for index, code in codes if code != search.start[index] and index not in flip.do}
        rows.append((do, search.distance(flip.do), flip.score, _in_words(params, follows)))
        pairs[_in_words(params, flip.do)] = _beside(person, edited)
    result = Explanation(rows, columns=COLUMNS)
    result._pairs = pairs or {"as it is": person}
    limits = _limits(trials, len(flips), unidentified)
    result.attrs = {"score": trials.score, "decision": trials.decision, "limits": limits}
    LOG.info(limits)
    return result


class _Trials:
    """Tries interventions on one individual. The kind of head is recognised from all outputs so far."""

    def __init__(
        self, model: Model, person: Samples, classifier: Classifier, output: Any, threshold: float | None
    ) -> None:
        self.model = model
        self.person = person
        self.classifier = classifier
        self.output = output
        self.threshold = threshold
        self.tried: list[Do] = []
        self.head = ""
        # The image as it is, and as the model draws it with no label changed.
        unchanged = self._classify(np.asarray(person.codes))
        self.outputs = np.concatenate([classify(model, person, classifier, output), unchanged])

    @property
    def reading(self) -> Reading:
        return read_outputs(self.outputs, self.output, self.threshold)

    @property
    def score(self) -> float:
        return float(self.reading.scores[0])

    @property
    def decision(self) -> bool:
        return bool(self.reading.require_decisions()[0])

    def attempt(self, interventions: list[Do]) -> list[Trial]:
        first = len(self.outputs)
        self.tried += interventions
        for start in range(0, len(interventions), BLOCK):
            codes = self._codes_under(interventions[start : start + BLOCK])
            self.outputs = np.concatenate([self.outputs, self._classify(codes)])
        reading = self.reading
        self.head = self.head or reading.head
        if reading.head != self.head:
            raise QueryError("One image does not show what kind of score the classifier gives: give threshold=.")
        is_flipped = reading.require_decisions() != self.decision
        if is_flipped[1]:
            raise QueryError(
                "The model's copy of this image gets another decision with no label changed, so no label can explain "
                "it: encode the photograph with refine= and its true labels, or choose another."
            )
        progress = (reading.scores - self.score) * (-1 if self.decision else 1)
        return [
            Trial(do, float(reading.scores[at]), float(progress[at]), bool(is_flipped[at]))
            for at, do in enumerate(interventions, first)
        ]

    def _codes_under(self, interventions: list[Do]) -> Float[np.ndarray, "n labels"]:
        """Interventions on the same labels share one replay."""
        places = collections.defaultdict(list)
        for place, do in enumerate(interventions):
            places[tuple(do)].append(place)
        codes = np.empty((len(interventions), len(self.model.labels)), np.float32)
        for indices, rows in places.items():
            values = {
                index: [_value(self.model, index, interventions[row][index]) for row in rows] for index in indices
            }
            copies = _copies(self.person.replace(images=None), len(rows))
            codes[rows] = replayed(self.model, copies, Intervention(values)).codes
        return codes

    def _classify(self, codes: Float[np.ndarray, "n labels"]) -> Float[np.ndarray, "n outputs"]:
        copies = _copies(self.person, len(codes))
        return classify(self.model, rendering.redrawn(self.model, copies, codes), self.classifier, self.output)


def _one_person(model: Model, photo: Any, key: Array) -> Samples:
    rendering.require_image_model(model)
    person = photo
    if not isinstance(photo, Samples):
        is_batch = isinstance(photo, list | tuple) or getattr(photo, "ndim", 0) == 4
        person = encode(model, photo if is_batch else [photo], key=key)
    if len(person) != 1 or person.images is None:
        raise QueryError("An explanation is of one image: give one photograph, or one sample with its image.")
    return counterfactual(model, person, {})  # refuses another model's samples


def _candidates(model: Model) -> tuple[list[int], list[str]]:
    """The labels that can change the image. Those whose counterfactuals are not identified are named separately."""
    graph = model.graph
    confounded = {index for shared in graph.confounders for index in shared}
    causes = sorted(ancestors(graph.parents, model.image_columns.tolist()))
    unidentified = [index for index in causes if confounded & descendants(graph.parents, [index])]
    return [index for index in causes if index not in unidentified], [graph.names[index] for index in unidentified]


def _value(model: Model, index: int, code: float) -> Any:
    return model.labels[index].values(np.array(code)).item()


def _in_words(model: Model, do: Do) -> str:
    return ", ".join(f"{model.graph.names[index]}={model.labels[index].text(code)}" for index, code in do.items())


def _copies(person: Samples, n: int) -> Samples:
    """Views, so that a large photograph is held once."""
    return jax.tree.map(lambda array: np.broadcast_to(array, (n, *array.shape[1:])), person)


def _beside(person: Samples, edited: Samples) -> Samples:
    fields = ("codes", "intervened", "images")
    joined = {field: np.concatenate([getattr(person, field), getattr(edited, field)]) for field in fields}
    return _copies(person, 2).replace(**joined)


def _limits(trials: _Trials, found: int, unidentified: list[str]) -> str:
    decision = f"the decision, which is {'yes' if trials.decision else 'no'} with a score of {trials.score:.3g}"
    largest = max(map(len, trials.tried), default=0)
    tried = f"{len(trials.tried):,} interventions were tried, on up to {largest} of the labels at once."
    parts = [
        f"{'These interventions change' if found else 'No intervention was found that changes'} {decision}.",
        tried,
    ]
    sizes = collections.Counter(map(len, trials.tried))
    if any(count >= MAX_COMBINATIONS for size, count in sizes.items() if size > 1):
        parts.append("The less promising combinations of labels may have been left out.")
    if found == MAX_FLIPS:
        parts.append(f"Only the nearest {MAX_FLIPS} are shown.")
    if unidentified:
        parts.append(f"A hidden cause leaves the effects of {', '.join(unidentified)} unknown, so none was tried.")
    if is_never_given(trials.outputs, trials.output):
        parts.append(f"The classifier never gave the class {trials.output!r}: check output=.")
    parts.append(f"The outputs were read as {trials.reading.head}.")
    return " ".join(parts)
