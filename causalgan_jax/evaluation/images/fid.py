"""FID (Heusel et al., 2017) and KID (Bińkowski et al., 2018), in memory that does not grow with the images."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm import tqdm

from causalgan_jax.backbones.inception import Inception
from causalgan_jax.data.dataset import Images
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.images.distances import Embeddings, frechet_between, kernel_distance
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample

BLOCK = 1000  # KID is the mean over pairs of such blocks


class Moments:
    """Running sums in float64."""

    def __init__(self) -> None:
        self.count = 0
        self._sum: Any = 0
        self._products: Any = 0

    def add(self, features: Embeddings) -> None:
        features = np.asarray(features, np.float64)
        self.count += len(features)
        self._sum += features.sum(0)
        self._products += features.T @ features

    def result(self) -> tuple[Float[np.ndarray, " dim"], Float[np.ndarray, "dim dim"]]:
        """The mean and the covariance."""
        mean = self._sum / self.count
        return mean, (self._products - self.count * np.outer(mean, mean)) / (self.count - 1)


def fid_scores(model: Model, images: Images, network: Inception, *, n: int) -> Numbers:
    """`n` generated images against as many training images, or all that there are."""
    training = np.random.default_rng(0).permutation(np.flatnonzero(~images.held_out))[:n]
    real = Moments()
    generated = Moments()
    block_kids = []
    block_sizes = []
    for start in tqdm(range(0, n, BLOCK), desc="FID", unit="block", delay=2, disable=None):
        samples = sample(model, n=min(BLOCK, n - start), key=jax.random.fold_in(jax.random.key(8), start))
        generated_features = network.features(np.asarray(samples.images))
        generated.add(generated_features)
        places = np.sort(training[start : start + BLOCK])
        if len(places) > 0:
            real_features = network.features(images.pixels[places])
            real.add(real_features)
        if len(places) > 1:
            block_kids.append(kernel_distance(real_features, generated_features))
            block_sizes.append(len(places))
    return {
        "weights": network.source,
        "original_weights": network.is_original,
        "generated_images": n,
        "real_images": real.count,
        "fid": frechet_between(*real.result(), *generated.result()) if block_kids else None,
        "kid": float(np.average(block_kids, weights=block_sizes)) if block_kids else None,
    }
