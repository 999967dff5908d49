"""The critics of DCGAN's `local` recipe, on which the VAE's are built too."""

import flax.linen as nn
import jax.numpy as jnp

from causalgan_jax.arrays.shapes import Features, Pictures
from causalgan_jax.generators.shared.layers import Architecture, Maps, Trunk, Weight, flatten
from causalgan_jax.generators.shared.network import Logits

# Multiplies the discriminator's logits. Spectral normalisation bounds their gradient, so the labeler's would dominate.
GAIN = 4


class SharedCritics(nn.Module):
    """A projection discriminator, a patch discriminator and a labeler, as heads on one spectrally normalised trunk."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, centred: Features, added: Maps | None = None) -> Logits:
        maps = Trunk(self.architecture, spectral=True, name="trunk")(pictures, added=added)
        summary = flatten(maps[-1])
        patch_maps = maps[-2].astype(jnp.float32)
        inputs = summary.shape[1]
        features = centred.shape[1]
        heads = [
            Weight((inputs, 1), spectral=True, name="realism")(),
            Weight((inputs, features), spectral=True, name="projection")(),
            Weight((inputs, features), name="labeler")(),
        ]
        matrix = jnp.concatenate(heads, axis=1)
        outputs = summary @ matrix + self.param("bias", nn.initializers.zeros, (1, matrix.shape[1]))
        projection, labeler = jnp.split(outputs[:, 1:], 2, axis=1)
        patches = flatten(nn.Dense(1, name="patches")(patch_maps))
        return Logits(GAIN * outputs[:, 0], GAIN * (projection * centred).sum(1), patches, labeler)
