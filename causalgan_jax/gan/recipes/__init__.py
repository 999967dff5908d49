"""The ways to train the image GAN, by the name that `gan.recipe` gives."""

from ml_collections import ConfigDict

from causalgan_jax.errors import ConfigError, did_you_mean
from causalgan_jax.gan.network import Network
from causalgan_jax.gan.networks import NETWORKS
from causalgan_jax.gan.recipe import Recipe
from causalgan_jax.gan.recipes.began import began_stage
from causalgan_jax.gan.recipes.local.step import local_stage
from causalgan_jax.gan.recipes.paper import paper_stage
from causalgan_jax.gan.recipes.vae.step import vae_stage

RECIPES = {
    "vae": Recipe(vae_stage, ("vae",), conditioning="gated", uses_backbone=True, balanced=True),
    "local": Recipe(local_stage, ("dcgan", "stylegan"), conditioning="gated", uses_backbone=True, balanced=True),
    "paper": Recipe(paper_stage, ("dcgan",), conditioning="input"),
    "began": Recipe(began_stage, ("dcgan",), conditioning="input"),
}


def recipe_name(settings: ConfigDict) -> str:
    """The default is `vae`, unless the network or the augmentation asks for `local`."""
    if settings.recipe != "default":
        return settings.recipe
    return "vae" if settings.network == "vae" or not (settings.network or settings.augment) else "local"


def choose(settings: ConfigDict) -> tuple[Network, Recipe]:
    """The network and the recipe that `config.gan` names, if they exist and suit each other."""
    name = recipe_name(settings)
    if name == "mosaic":
        raise ConfigError("gan.recipe=mosaic has been removed: set gan.recipe=local, under which its runs train on.")
    if name not in RECIPES:
        raise ConfigError(f"gan.recipe={name!r} is unknown: {did_you_mean(name, ['default', *RECIPES])}")
    recipe = RECIPES[name]
    network = settings.network or recipe.networks[0]
    if network not in NETWORKS:
        raise ConfigError(f"gan.network={network!r} is unknown: {did_you_mean(network, NETWORKS)}")
    if network not in recipe.networks:
        raise ConfigError(
            f"The {name} recipe cannot train gan.network={network}: "
            f"set gan.network={recipe.networks[0]}, or gan.recipe=default."
        )
    if settings.augment and name != "local":
        raise ConfigError(f"The {name} recipe has no augmentation: set gan.augment=false, or gan.recipe=local.")
    return NETWORKS[network], recipe
