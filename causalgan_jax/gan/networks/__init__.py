"""The architectures, one to a file, by the name that `gan.network` gives."""

from causalgan_jax.gan.network import Network
from causalgan_jax.gan.networks import dcgan, stylegan, vae

NETWORKS: dict[str, Network] = {"vae": vae.NETWORK, "dcgan": dcgan.NETWORK, "stylegan": stylegan.NETWORK}
