"""Pretrained weights, from files or the model hub."""

import contextlib
from collections.abc import Iterator, Sequence

import huggingface_hub
import numpy as np
import safetensors.numpy
from etils import epath

from causalgan_jax.errors import CausalGanError
from causalgan_jax.files.hub import HubRefusal, from_hub
from causalgan_jax.files.paths import StrictPath

# The commits of the default models, so that a change on the hub changes no result. Other models are taken at `main`.
REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
}
# The statistics by which ResNet-18 and DINOv2 standardise colours from 0 to 1.
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(1, 1, 1, 3)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32).reshape(1, 1, 1, 3)
_HUB_TIMEOUT_SECONDS = 10
_FILE = "model.safetensors"

Tensors = dict[str, np.ndarray]


class WeightsError(CausalGanError):
    """Pretrained weights cannot be fetched or read."""


def fetch(model: str, name: str, needed: Sequence[str]) -> epath.Path:
    """The file in the hub's cache, downloaded first if need be."""
    revision = REVISIONS.get(model)

    def download() -> str:
        cached = huggingface_hub.try_to_load_from_cache(model, name, revision=revision)
        if isinstance(cached, str):
            return cached
        # A download retries for minutes when there is no network. This asks once.
        url = huggingface_hub.hf_hub_url(model, name, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_SECONDS)
        return huggingface_hub.hf_hub_download(model, name, revision=revision)

    try:
        return from_hub(download, model)
    except HubRefusal as error:
        raise WeightsError(
            f"{model!r} is no folder and could not be fetched from the model hub ({error}); "
            f"check the name, or name a folder with {' and '.join(needed)}."
        ) from None


@contextlib.contextmanager
def reading_weights(source: str, network: str, example: str) -> Iterator[Tensors]:
    """The tensors of a safetensors file, a folder with one, or a model on the hub. Errors in the block blame them."""
    path = _local_file(source)
    try:
        path = path or fetch(source, _FILE, [_FILE])
        yield safetensors.numpy.load(path.read_bytes())
    except WeightsError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise WeightsError(
            f"{source!r} holds no usable {network} ({type(error).__name__}: {str(error)[:100]}): "
            f"give safetensors with torchvision's names, such as {example}."
        ) from error


def _local_file(source: str) -> epath.Path | None:
    """None if `source` can only be the name of a model on the hub."""
    path = StrictPath(source)
    if path.is_dir():
        return path / _FILE
    return path if path.suffix == ".safetensors" or path.exists() else None


def folded(tensors: Tensors, conv: str, norm: str, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of a PyTorch convolution and the batch norm after it."""
    gain, bias, mean, variance = (
        tensors[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gain / np.sqrt(variance + epsilon)
    kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0) * scale
    return kernel.astype(np.float32), (bias - mean * scale).reshape(1, 1, 1, -1).astype(np.float32)
