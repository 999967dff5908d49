"""All the measures of a model, in the quick form that ends a training or in the full one."""

import dataclasses

import jax
import numpy as np

from causalgan_jax.backbones.dinov2 import SIDE, check_side, load_dinov2
from causalgan_jax.backbones.weights import WeightsError
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import TransientError
from causalgan_jax.evaluation.findings import MAX_LABELS, Embed, Finding, Read
from causalgan_jax.evaluation.graph_fit.contrasts import largest_contrasts
from causalgan_jax.evaluation.images import realism
from causalgan_jax.evaluation.images.edited_effects import real_effects
from causalgan_jax.evaluation.images.edits import edit_each_label, editing, true_counterfactuals
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.images.obedience import locality, obedience
from causalgan_jax.evaluation.images.real_images import RealImages, thumbnails
from causalgan_jax.evaluation.images.unseen import unseen_combinations
from causalgan_jax.evaluation.images.variety import nearest_training_images, variety
from causalgan_jax.evaluation.judge.network import Judge
from causalgan_jax.evaluation.judge.probe import Probe, fit_probe
from causalgan_jax.evaluation.judge.transfer import transfer
from causalgan_jax.evaluation.withholding import shown_codes, withheld_in
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.training.progress import say

QUICK_IMAGES = 400
QUICK_SEARCHED = 8192  # training images that are searched for copies, in the quick form
SEARCHED_FOR_EACH_IMAGE = 100  # the same in the full form, for each of its `n` images
MIN_SHARE = 16  # images, for a measure that gets only a part of `n`


@dataclasses.dataclass
class Evaluation:
    form: str
    findings: dict[str, Finding] = dataclasses.field(default_factory=dict)
    missing: list[str] = dataclasses.field(default_factory=list)  # what was not measured, and why


def measure_quickly(model: Model, dataset: Dataset, judge: Judge | None, *, flip: bool) -> Evaluation:
    """Downloads nothing, and takes seconds."""
    result = Evaluation("quick")
    real = _real_images(result, model, dataset, judge)
    if real and judge:
        n = QUICK_IMAGES
        result.findings["judge"] = _describe(judge, real)
        result.findings |= _judged(model, dataset, real, judge.read, n=_share(n, 8), max_real=5 * n)
        result.findings["nearest"] = _nearest(model, real, n, flip=flip, searched=QUICK_SEARCHED)
        held_out, _ = realism.references(real, thumbnails, n)
        result.findings["variety"] = _variety(model, real, held_out, None, n)
    more = "realism, edits, a second judge, a classifier trained on generated images and " if model.image_model else ""
    result.missing.append(f"This is the quick form: the evaluate command adds {more}the table of do against given.")
    return result


def measure_fully(
    model: Model,
    dataset: Dataset,
    judge: Judge | None,
    *,
    flip: bool,
    n: int,
    dinov2: str,
    side: int = SIDE,
    is_demo: bool = False,
) -> Evaluation:
    """Every measure, from about `n` images each. `dinov2` is a hub name or a folder, and sees `side` pixels."""
    check_side(side)
    result = Evaluation("full", {"contrasts": Finding(largest_contrasts(model, withheld_in(dataset)))})
    real = _real_images(result, model, dataset, judge)
    if not real or not judge:
        return result
    say("Measuring obedience, unseen combinations and where labels act")
    result.findings["judge"] = _describe(judge, real)
    result.findings |= _judged(model, dataset, real, judge.read, n=_share(n, 8), max_real=5 * n)
    result.findings["nearest"] = _nearest(model, real, n, flip=flip, searched=SEARCHED_FOR_EACH_IMAGE * n)
    say("Training a classifier on generated images")
    result.findings["transfer"] = transfer(model, judge, real, flip=flip, max_real=5 * n)

    try:
        network = Features(load_dinov2(dinov2), side)
        say("Measuring realism, and asking a second judge, in DINOv2 features: this takes the longest")
    except (WeightsError, TransientError) as error:
        network = None
        lacking = "Realism was not measured, nor the real effect. There is no second judge, and variety is in pixels"
        result.missing.append(f"{lacking}: {error}")
    embed = network.class_token if network else None
    held_out, training = realism.references(real, embed or thumbnails, n)
    if network and embed:
        generated = embed(np.asarray(sample(model, n=len(held_out.places), key=jax.random.key(4)).images))
        distances = realism.compare(held_out.features, generated, training.features)
        result.findings["realism"] = Finding({"features": dinov2, "side": side, **distances})
        probe = fit_probe(model.encoding, network.patches, real, n=n)
        if model.can_edit:  # now, while the features of the probe's images are remembered
            effects = real_effects(model, network.patches, real, shown_codes(dataset), n=_share(n, 32), max_real=n)
            result.findings["real_effect"] = effects
        result.findings["second_judge"] = _second_opinion(model, dataset, real, probe, n)
    result.findings["variety"] = _variety(model, real, held_out, embed, n)

    if not model.can_edit:
        result.missing.append("Editing was not measured, since the model cannot encode real images.")
    else:
        say("Measuring edits")
        features = (embed, training) if embed else None
        result.findings["editing"] = editing(model, judge.read, real, n=_share(n, 16), features=features)
        if is_demo:
            result.findings["true_counterfactuals"] = true_counterfactuals(model, n=_share(n, 8))
    return result


def _real_images(result: Evaluation, model: Model, dataset: Dataset, judge: Judge | None) -> RealImages | None:
    """The real images, if there is anything to measure with them. Otherwise the reason is added to `missing`."""
    if len(model.labels) > MAX_LABELS:
        result.missing.append(f"Work for each label stops at the first {MAX_LABELS} of {len(model.labels)} labels.")
    if model.image_model is None:
        result.missing.append("The run has labels only, so there are no image measures.")
        return None
    if judge is None:
        result.missing.append("No judge was trained (see evaluation.judge_steps), so there are no image measures.")
        return None
    real = RealImages.of(dataset)
    if len(real.pixels) < 2 * realism.MIN_IMAGES:
        result.missing.append(f"There are no image measures, which need {2 * realism.MIN_IMAGES} real images.")
        return None
    return real


def _describe(judge: Judge, real: RealImages) -> Finding:
    return Finding({"steps": judge.steps, "held_out_from_gan": real.has_split})


def _judged(
    model: Model, dataset: Dataset, real: RealImages, read: Read, *, n: int, max_real: int
) -> dict[str, Finding]:
    """The measures that rest on a judge, with `n` images for each setting."""
    return {
        "obedience": obedience(model, read, real, per_label=2 * n, max_real=max_real),
        "unseen": unseen_combinations(model, read, shown_codes(dataset), n=n),
        "locality": locality(model, read, n=n),
    }


def _second_opinion(model: Model, dataset: Dataset, real: RealImages, probe: Probe, n: int) -> Finding:
    """The same measures by the second judge, on fewer images, since each costs a pass through DINOv2."""
    findings = _judged(model, dataset, real, probe.read, n=_share(n, 32), max_real=_share(n, 2))
    numbers = {"training_images": probe.images, **{name: finding.numbers for name, finding in findings.items()}}
    if model.can_edit:
        trials = edit_each_label(model, probe.read, real, _share(n, 32))
        numbers["editing"] = {"labels": {name: trial.numbers for name, trial in trials.items()}}
    return Finding(numbers)


def _nearest(model: Model, real: RealImages, n: int, *, flip: bool, searched: int) -> Finding:
    generated = np.asarray(sample(model, n=_share(n, 8), key=jax.random.key(5)).images)
    return nearest_training_images(generated, real, flip=flip, max_searched=searched)


def _variety(model: Model, real: RealImages, reference: realism.Reference, dinov2: Embed | None, n: int) -> Finding:
    finding = variety(model, real, reference, dinov2 or thumbnails, pairs=_share(n, 16))
    space = "DINOv2 features" if dinov2 else "pixels"
    return finding._replace(numbers={"space": space, **finding.numbers})


def _share(n: int, parts: int) -> int:
    """A part of `n`, for a measure that is repeated for each label or is costly."""
    return max(n // parts, MIN_SHARE)
