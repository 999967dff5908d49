"""The VAE's critics."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

from causalgan_jax.arrays.shapes import Features, Pictures
from causalgan_jax.generators.shared.critics import SharedCritics
from causalgan_jax.generators.shared.layers import Architecture, Resample, flatten
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.scaled_layers import halved, leaky_relu

COARSE_LEVELS = 4  # as at 64 pixels


class Critics(nn.Module):
    """DCGAN's critics, on the picture reduced to about 64 pixels.

    For a larger picture, further layers judge its patches and add what they see, with a gain that starts at zero.
    So critics that grow from 64 pixels keep all that they have learnt.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, centred: Features) -> Logits:
        arch = self.architecture
        halvings = arch.levels - COARSE_LEVELS
        if halvings <= 0:
            return SharedCritics(arch, name="coarse")(pictures, centred)
        fine = coarse = arch.to_canvas(pictures)
        for level in range(halvings + 1):
            fine = leaky_relu(Resample(arch, arch.width, spectral=True, name=f"fine{level}")(fine))
            if level:
                coarse = halved(coarse)
        gain = self.param("gain", nn.initializers.zeros, (1, 1, 1, arch.width)).astype(fine.dtype)
        critics = SharedCritics(dataclasses.replace(arch, size=coarse.shape[1]), name="coarse")
        logits = critics(coarse, centred, gain * fine)
        patches = flatten(nn.Dense(1, name="patches")(halved(halved(fine.astype(jnp.float32)))))
        return logits._replace(patches=jnp.concatenate([logits.patches, patches], axis=1))
