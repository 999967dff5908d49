"""The ways to train the image GAN, one to a file, by the name that `gan.recipe` gives."""

from causalgan_jax.gan.recipe import Recipe
from causalgan_jax.gan.recipes import began, local, mosaic, paper

RECIPES: dict[str, Recipe] = {
    "local": local.RECIPE,
    "mosaic": mosaic.RECIPE,
    "paper": paper.RECIPE,
    "began": began.RECIPE,
}
DEFAULT_RECIPES = ("mosaic", "local")  # what `default` has meant, with what it means for a new run last
