"""Loading `gan.backbone`, and measuring a run's real images in it once."""

import itertools
import zlib

import jax
import numpy as np
from flax import traverse_util

from causalgan_jax.backbones.resnet import Layers, load_resnet
from causalgan_jax.backbones.weights import WeightsError
from causalgan_jax.errors import ConfigError, RunError, TransientError
from causalgan_jax.files.whole import write_whole
from causalgan_jax.generators.shared.backbone import Backbone, Moments
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.model.arrays_file import arrays_bytes, read_arrays
from causalgan_jax.training import devices
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.plan import EditorStage, GeneratorStage
from causalgan_jax.training.run_folder import RunFolder

IMAGES = 3072  # whose moments are measured
CHUNK = 32
WEIGHTS_FILE = "checkpoints/backbone.safetensors"


def load_backbone(stage: GeneratorStage | EditorStage, run: RunFolder | None) -> Layers:
    """The run's own copy of these weights if it has one, so that a restart needs no network."""
    if layers := run and _kept(stage.backbone, run):
        return layers
    try:
        return load_resnet(stage.backbone)
    except WeightsError as error:
        raise ConfigError(f"gan.backbone: {error} {stage.alternative}") from error
    except TransientError as error:
        raise TransientError(f"gan.backbone: {error} {stage.alternative}") from error


def keep_backbone(source: str, layers: Layers, run: RunFolder) -> None:
    if not _kept(source, run):
        write_whole(run.path / WEIGHTS_FILE, arrays_bytes(layers, {"source": source}))


def _kept(source: str, run: RunFolder) -> Layers | None:
    try:
        layers, header = read_arrays(run.path / WEIGHTS_FILE)
    except (RunError, FileNotFoundError):  # a missing or damaged copy is fetched again
        return None
    return layers if header["source"] == source else None


def obtain_backbone(
    stage: GeneratorStage, arch: Architecture, feed: Feed, run: RunFolder | None, *, flip: bool
) -> Backbone:
    """With the moments that the run has stored for these weights and images, or new ones. All hosts must call this."""
    layers = load_backbone(stage, run)
    chunks = (feed.take(0, 1, positions)["pixels"][0, 0] for positions in np.arange(IMAGES).reshape(-1, 1, CHUNK))
    first = next(chunks)  # until its first checkpoint, a run may still change its images
    digest = zlib.crc32(b"".join(map(np.ndarray.tobytes, [*jax.tree.leaves(layers), first])), flip)
    checkpoints = run.checkpoints(f"backbone-{digest:08x}") if run else None
    stored = traverse_util.unflatten_dict(checkpoints.latest_arrays(), sep=".") if checkpoints else {}
    if stored:
        numbers = sorted(stored["real"])
        real = [Moments(**stored["real"][number]) for number in numbers]
        backbone = Backbone(layers, real, [stored["whitening"][number] for number in numbers])
    else:
        backbone = Backbone.measured(layers, arch, itertools.chain([first], chunks), flip=flip)

    def store() -> None:
        if checkpoints and not stored:
            checkpoints.write(0, {"real": backbone.real, "whitening": backbone.whitening})

    devices.on_first_host(store)
    return backbone
