"""Do the images show the labels that were set, and where does each label act?"""

import jax
import numpy as np
from jaxtyping import Float, UInt8

from causalgan_jax.evaluation.findings import MAX_LABELS, SHOWN, Finding, Read
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.questions import another_value, imposed
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.questions import sample

PART = 1 / 4  # of the picture: a label's concentration is the share of its change that falls in so many pixels
HOTTEST = 64  # the mean change, of 255, that a heat map shows as its brightest


def obedience(model: Model, read: Read, real: RealImages, *, per_label: int, max_real: int) -> Finding:
    """Each label is set to each of its typical values equally often. `real` is the judge's score on real images."""
    held_out = real.held_out[:max_real]
    truth = real.codes[held_out]
    is_known = real.is_known(held_out)
    seen_in_real = read(real.pixels[held_out])
    by_label = {}
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        typical = np.array(label.typical_codes(), np.float32)
        asked = np.resize(typical, max(per_label, len(typical)))
        generated = imposed(model, {index: asked}, len(asked), seed=index)
        in_generated = asked, read(np.asarray(generated.images))[:, index]
        known = is_known[:, index]
        in_real = truth[known, index], seen_in_real[known, index]
        by_label[label.name] = scores.beside_real(label, in_generated, in_real)
    discrete = [entry for entry in by_label.values() if entry["measure"] == "agreement"]
    return Finding(
        {
            "images_per_label": per_label,
            "real_images": len(held_out),
            "mean_agreement": scores.mean_of([entry["generated"] for entry in discrete]),
            "mean_agreement_real": scores.mean_of([entry["real"] for entry in discrete]),
            "labels": by_label,
        }
    )


def locality(model: Model, read: Read, *, n: int) -> Finding:
    """Changes one label at a time, with the latent and all other labels held. Changes are in levels of 255.

    The control is the picture before the change, in which the judge should not see the new value.
    """
    people = sample(model, n=n, key=jax.random.key(6))
    images = np.asarray(people.images)
    seen_before = read(images)
    by_label = {}
    sheet = []
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        codes = np.array(people.codes)
        codes[:, index] = another_value(label, codes[:, index])
        changed = np.asarray(rendering.draw_images(model, people.image_noise, codes))
        change = np.abs(changed.astype(np.int16) - images).mean((0, 3))
        ranked = np.sort(change, axis=None)
        least, most = np.split(ranked, [round((1 - PART) * len(ranked))])
        by_label[label.name] = {
            "change": float(change.mean()),
            "concentration": float(most.sum() / ranked.sum()) if ranked.any() else None,
            "change_elsewhere": float(least.mean()),
            "seen": float(scores.agrees(label, codes[:, index], read(changed)[:, index]).mean()),
            "seen_in_control": float(scores.agrees(label, codes[:, index], seen_before[:, index]).mean()),
        }
        pairs = np.stack([images, changed], axis=1)[: SHOWN // 2 - 1].reshape(-1, *images.shape[1:])
        in_colour = np.broadcast_to(pairs, (*pairs.shape[:3], 3))
        sheet.append((label.name, np.concatenate([heat_map(change)[None], in_colour])))
    return Finding({"images": n, "labels": by_label}, (sheet,))


def heat_map(change: Float[np.ndarray, "side side"]) -> UInt8[np.ndarray, "side side 3"]:
    """One scale for all labels, by the square root so that a faint spill shows."""
    from matplotlib import colormaps

    return colormaps["inferno"](np.sqrt(change / HOTTEST).clip(0, 1), bytes=True)[..., :3]
