"""A conditional VAE (Kingma and Welling, 2014): a generator that is trained together with its encoder."""

from causalgan_jax.gan.network import Network
from causalgan_jax.gan.networks.vae.autoencoder import Vae
from causalgan_jax.gan.networks.vae.critics import Critics

NETWORK = Network(Vae, {"gated": (4, 128)}, Critics)
