"""A run's judge: trained once, on all hosts, and kept in the run folder."""

import contextlib

import jax
from ml_collections import ConfigDict

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import RunError
from causalgan_jax.evaluation.images.real_images import with_held_out
from causalgan_jax.evaluation.judge.network import HIDDEN_SHARE, WEIGHT_DECAY, Classifier, Judge, judge_stage
from causalgan_jax.files.whole import write_whole
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.labels.context import fit_offsets
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.model.arrays_file import arrays_bytes, read_arrays
from causalgan_jax.training import devices
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.run_folder import RunFolder

JUDGE_FILE = "judge.safetensors"
WIDTH = 16
BATCH_SIZE = 64
STEPS_PER_CALL = 10


def judge_job(config: ConfigDict, dataset: Dataset, steps: int) -> Job:
    dataset = with_held_out(dataset)
    images = dataset.images
    assert images is not None
    encoding = Encoding(dataset.labels)
    offsets = fit_offsets(encoding, dataset.filled[images.rows[~images.held_out]])
    stage = judge_stage(
        _classifier(dataset), encoding, offsets, steps=steps, flip=config.data.flip, pmean=devices.pmean
    )
    feed = Feed.of_images(dataset, devices.round_up(BATCH_SIZE), config.seed)
    return Job("judge", stage, feed, steps, STEPS_PER_CALL)


def obtain_judge(config: ConfigDict, dataset: Dataset, steps: int, run: RunFolder, loop: Loop) -> Judge:
    """The run's judge if it was trained on this data with these settings, and otherwise a new one."""
    dataset = with_held_out(dataset)
    images = dataset.images
    assert images is not None
    encoding = Encoding(dataset.labels)
    classifier = _classifier(dataset)
    settings = {
        "steps": steps,
        "seed": config.seed,
        "flip": config.data.flip,
        "width": WIDTH,
        "weight_decay": WEIGHT_DECAY,
        "hidden_share": HIDDEN_SHARE,
        "outputs": encoding.width,
        "labels": dataset.fingerprint,
        "images": images.fingerprint,
        **({"group": dataset.conventions.group} if dataset.groups is not None else {}),
    }
    path = run.path / JUDGE_FILE
    with contextlib.suppress(RunError, FileNotFoundError):  # a missing or damaged judge is trained again
        params, header = read_arrays(path)
        if header.get("settings") == settings:
            return Judge(classifier, encoding, jax.device_put(params), steps)

    state, _ = loop.run(judge_job(config, dataset, steps))
    params = state["judge"]["params"]
    devices.on_first_host(lambda: write_whole(path, arrays_bytes(params, {"settings": settings})))
    return Judge(classifier, encoding, jax.device_put(params), steps)


def _classifier(dataset: Dataset) -> Classifier:
    assert dataset.images is not None
    _, size, _, channels = dataset.images.pixels.shape
    return Classifier(Architecture(size, channels, WIDTH), Encoding(dataset.labels).width)
