"""The networks and recipes by the names that a config gives them, and the image models that they make."""

from typing import Any

from causalgan_jax.errors import RunError
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.gan import dcgan, stylegan
from causalgan_jax.generators.gan.began import began_stage
from causalgan_jax.generators.gan.encoder import encoder_for
from causalgan_jax.generators.gan.local.step import local_stage
from causalgan_jax.generators.gan.model import Gan
from causalgan_jax.generators.gan.paper import paper_stage
from causalgan_jax.generators.pair import Pair
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.generators.shared.network import Generator, Network
from causalgan_jax.generators.shared.recipe import Recipe
from causalgan_jax.generators.vae import model as vae
from causalgan_jax.generators.vae.autoencoder import Autoencoder
from causalgan_jax.generators.vae.step import vae_stage
from causalgan_jax.labels import kinds

BuiltIn = GeneratorModel | Pair

NETWORKS: dict[str, Network] = {"vae": vae.NETWORK, "dcgan": dcgan.NETWORK, "stylegan": stylegan.NETWORK}

RECIPES = {
    "vae": Recipe(vae_stage, ("vae",), conditioning="gated", uses_backbone=True, balanced=True),
    "local": Recipe(local_stage, ("dcgan", "stylegan"), conditioning="gated", uses_backbone=True, balanced=True),
    "paper": Recipe(paper_stage, ("dcgan",), conditioning="input"),
    "began": Recipe(began_stage, ("dcgan",), conditioning="input"),
}


def image_model_of(generator: Generator) -> GeneratorModel:
    return vae.Vae(generator) if isinstance(generator, Autoencoder) else Gan(generator)


def from_config(config: dict[str, Any]) -> BuiltIn:
    """The inverse of a built-in model's `config`."""
    generator = _generator(config)
    model = Gan(generator, encoder_for(generator)) if config["has_encoder"] else image_model_of(generator)
    if "editor" not in config:
        return model
    if config["editor"]["network"] == Editor.network:
        return Pair(model, Editor.from_config(config["editor"]))
    return Pair(model, image_model_of(_generator(config["editor"])))


def _generator(config: dict[str, Any]) -> Generator:
    name = config["network"]
    if name not in NETWORKS:
        raise RunError(f"The model's network, {name!r}, is unknown to this release: upgrade causalgan-jax.")
    architecture = Architecture(**config["architecture"])
    labels = tuple(map(kinds.from_json, config["labels"]))
    return NETWORKS[name].generator(architecture, labels, config["noise_size"], config["conditioning"])
