"""A classifier's outputs as scores and decisions, whichever of the usual heads it has."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from causalgan_jax.errors import QueryError

TOLERANCE = 0.02  # of a sum of probabilities, which may have been computed in bfloat16
THRESHOLD_HINT = " (if that is wrong, give threshold=)"


class Reading(NamedTuple):
    """The scores and decisions that a classifier's outputs stand for."""

    head: str  # how the outputs were read, in words
    scores: Float[np.ndarray, "*n"]
    decisions: Bool[np.ndarray, "*n"] | None  # None if the outputs imply no threshold
    threshold: float | None
    largest_change: float = np.inf  # that a score allows

    def require_decisions(self) -> Bool[np.ndarray, "*n"]:
        if self.decisions is None:
            raise QueryError("The classifier's scores imply no decision: give threshold=, such as 0 for logits.")
        return self.decisions


def checked_outputs(result: Any, n: int, output: Any) -> Float[np.ndarray, "n outputs"]:
    """What the classifier returned for `n` images. Predicted classes become 1 for the class `output`, and else 0."""
    outputs = np.asarray(result)
    if outputs.shape[:1] != (n,) or outputs.ndim > 2 or not outputs.size:
        raise QueryError(
            f"The classifier gave the shape {outputs.shape} for {n} images: return an array with one score, or one "
            "row of scores, for each."
        )
    outputs = outputs.reshape(n, -1)
    count = outputs.shape[1]
    may_be_classes = count == 1 and outputs.dtype.kind in "biuUO"  # booleans, integers, text or objects
    if may_be_classes and output is not None:
        return _is_class(outputs, output).astype(float)
    if outputs.dtype.kind in "USO":
        raise QueryError(f"The classifier gave {outputs[0].tolist()}: return numbers, or name a class with output=.")
    if output is None and count > 2:
        raise QueryError(f"The classifier has {count} outputs: choose one with output=, from 0 to {count - 1}.")
    if output is not None and not (isinstance(output, numbers.Integral) and 0 <= int(output) < count):
        raise QueryError(f"The classifier has no output={output!r}: give a column from 0 to {count - 1}.")
    outputs = outputs.astype(float)
    # Only a row's largest output must be finite: minus infinity may be the logarithm of a probability of 0.
    faults = {"NaN": np.isnan(outputs).any(1), "an infinite score": np.isinf(outputs.max(1))}
    for fault, is_bad in faults.items():
        if is_bad.any():
            raise QueryError(f"The classifier gave {fault} for {is_bad.sum()} of {n} images: return finite scores.")
    return outputs


def _is_class(classes: np.ndarray, wanted: Any) -> Bool[np.ndarray, "n 1"]:
    """Compares the two as text, in which True and False are 1 and 0."""
    if classes.dtype == bool:
        classes = classes.astype(int)
    if isinstance(wanted, bool):
        wanted = int(wanted)
    return classes.astype(str) == str(wanted)


def require_finite(threshold: float | None) -> None:
    if threshold is not None and not np.isfinite(threshold):
        raise QueryError(f"threshold={threshold} cannot work: give a finite number.")


def is_never_given(outputs: Float[np.ndarray, "*n outputs"], output: Any) -> bool:
    """Whether the classifier predicts classes, and none was `output`. That may be a typing error."""
    return outputs.shape[-1] == 1 and output is not None and not outputs.any()


def read_outputs(outputs: Float[np.ndarray, "*n outputs"], output: Any, threshold: float | None) -> Reading:
    """The kind of head is recognised from all outputs together. With a `threshold`, they are taken as they are."""
    count = outputs.shape[-1]
    column = count - 1 if output is None or count == 1 else output
    scores = outputs[..., column]
    if threshold is not None:
        return Reading(f"plain scores, with yes above {threshold:.3g}", scores, scores > threshold, threshold)
    is_bounded = 0 <= outputs.min() <= outputs.max() <= 1
    if count > 1 and (not is_bounded or np.allclose(outputs.sum(-1), 1, atol=TOLERANCE)):
        return _exclusive_classes(outputs, output, is_bounded=is_bounded)
    if is_bounded:
        head = f"probabilities, with yes above 0.5{THRESHOLD_HINT}"
        return Reading(head, scores, scores > 0.5, threshold=0.5, largest_change=1)
    if scores.min() < 0 < scores.max():
        return Reading(f"logits, with yes above 0{THRESHOLD_HINT}", scores, scores > 0, threshold=0)
    head = "plain scores, whose flips are counted only if you give threshold="
    if scores.max() <= 0:
        head += " (0 for logits, and -0.693 for log-probabilities)"
    return Reading(head, scores, decisions=None, threshold=None)


def _exclusive_classes(outputs: Float[np.ndarray, "*n outputs"], output: int | None, *, is_bounded: bool) -> Reading:
    """Without `output`, these are the two classes of a binary classifier."""
    count = outputs.shape[-1]
    column = 1 if output is None else output
    decisions = outputs.argmax(-1) == column
    if is_bounded:
        head = "probabilities"
    elif np.allclose(special.logsumexp(outputs, -1), 0, atol=TOLERANCE):
        head = "log-probabilities"
    elif output is None or np.array_equal(decisions, outputs[..., column] > 0):
        head = "logits"
    else:
        raise QueryError(
            f"The {count} outputs may be logits of classes that exclude each other or of independent ones, and the "
            "decisions differ: return their softmax for the first, or give threshold=0 for the second."
        )
    probabilities = outputs if is_bounded else special.softmax(outputs, -1)
    head += f" of {count} classes that exclude each other{THRESHOLD_HINT}"
    return Reading(head, probabilities[..., column], decisions, threshold=None, largest_change=1)
