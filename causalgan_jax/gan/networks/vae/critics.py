"""The VAE's critics."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

from causalgan_jax.arrays.shapes import Features, Pictures
from causalgan_jax.gan.layers import Architecture, Resample, flatten
from causalgan_jax.gan.network import Logits
from causalgan_jax.gan.networks.dcgan import SharedCritics
from causalgan_jax.gan.networks.vae.layers import halved, rectified

COARSE_LEVELS = 4  # as at 64 pixels


class Critics(nn.Module):
    """DCGAN's critics, on the picture reduced to about 64 pixels.

    For a larger picture, further layers judge its patches and add what they see, with a gain that starts at zero.
    So critics that grow from 64 pixels keep all that they have learnt.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, centred: Features) -> Logits:
        arch, halvings = self.architecture, self.architecture.levels - COARSE_LEVELS
        if halvings <= 0:
            return SharedCritics(arch, name="coarse")(pictures, centred)
        fine = coarse = jnp.pad(pictures, ((0, 0), arch.margin, arch.margin, (0, 0)))
        for level in range(halvings + 1):
            fine = rectified(Resample(arch, arch.width, spectral=True, name=f"fine{level}")(fine))
            coarse = halved(coarse) if level else coarse
        gain = self.param("gain", nn.initializers.zeros, (1, 1, 1, arch.width)).astype(fine.dtype)
        critics = SharedCritics(dataclasses.replace(arch, size=coarse.shape[1]), name="coarse")
        logits = critics(coarse, centred, gain * fine)
        patches = flatten(nn.Dense(1, name="patches")(halved(halved(fine.astype(jnp.float32)))))
        return logits._replace(patches=jnp.concatenate([logits.patches, patches], axis=1))
