"""The stages that follow the controller, as a config asks for them.

This is the one place where `gan.network`, `gan.recipe`, `gan.augment` and the `encoder` settings are read together.
Training, `check`, the report and the explorer all ask the plan.
"""

import dataclasses
import math

from ml_collections import ConfigDict

from causalgan_jax.errors import ConfigError, did_you_mean
from causalgan_jax.generators.catalogue import NETWORKS, RECIPES

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"  # of the editor, which cannot do without one
MAX_DEFAULT_EDITOR_STEPS = 20_000
MAX_DEFAULT_JUDGE_STEPS = 3000


@dataclasses.dataclass(frozen=True)
class GeneratorStage:
    """Trains a generator against critics."""

    name: str  # of its logs and its checkpoints
    steps: int
    network: str
    recipe: str
    backbone: str = ""
    augment: bool = False
    alternative = "To train without one, set gan.backbone to nothing."


@dataclasses.dataclass(frozen=True)
class InverseStage:
    """Trains an encoder for a finished generator."""

    steps: int
    generator_steps: int
    name = "encoder"

    @property
    def folder(self) -> str:
        """An encoder suits one generator and one schedule, so it starts anew when either changes."""
        return f"encoder-{self.generator_steps}-{self.steps}"


@dataclasses.dataclass(frozen=True)
class EditorStage:
    """Trains the editor, which changes the real picture itself. It owes nothing to the generator."""

    steps: int
    backbone: str
    name = "editor"
    alternative = "To train without one, set encoder.network=vae and gan.backbone to nothing."


Editing = GeneratorStage | InverseStage | EditorStage


@dataclasses.dataclass(frozen=True)
class Plan:
    generator: GeneratorStage | None = None  # None for a model of the labels alone
    editor: Editing | None = None  # None if the generator edits real images, or nothing is to
    judge_steps: int = 0

    @classmethod
    def of(cls, config: ConfigDict, steps_trained: int = 0) -> "Plan":
        """`steps_trained` are those that the run's generator has already. A lower `gan.steps` undoes none of them."""
        network, recipe = network_and_recipe(config)
        steps = max(config.gan.steps, steps_trained)
        if not steps:
            return cls()
        backbone = config.gan.backbone if RECIPES[recipe].uses_backbone else ""
        generator = GeneratorStage("gan", steps, network, recipe, backbone, config.gan.augment)
        judge_steps = config.evaluation.judge_steps
        if judge_steps is None:
            judge_steps = default_judge_steps(steps)
        return cls(generator, _editor(config, generator), judge_steps)

    @property
    def backbone_user(self) -> GeneratorStage | EditorStage | None:
        """The stage that can least do without a pretrained backbone, if any needs one. All take the same."""
        if isinstance(self.editor, EditorStage):
            return self.editor
        return self.generator if self.generator and self.generator.backbone else None

    @property
    def generator_edits(self) -> bool:
        """Whether edits of real images improve with `gan.steps`, and not with `encoder.steps`."""
        return self.generator is not None and self.generator.network == "vae"


def network_and_recipe(config: ConfigDict) -> tuple[str, str]:
    """Either setting chooses the other. With neither it is the VAE, unless `gan.augment` calls for a GAN."""
    network = config.gan.network
    recipe = config.gan.recipe
    if network and network not in NETWORKS:
        raise ConfigError(f"gan.network={network!r} is unknown: {did_you_mean(network, NETWORKS)}")
    if recipe == "default" and network:
        recipe = next(name for name in RECIPES if network in RECIPES[name].networks)
    elif recipe == "default":
        recipe = "local" if config.gan.augment else "vae"
    elif (recipe, network) == ("vae", "dcgan"):  # the presets for photographs name that network
        network = "vae"
    elif recipe not in RECIPES:
        raise ConfigError(f"gan.recipe={recipe!r} is unknown: {did_you_mean(recipe, ['default', *RECIPES])}")

    trainable = RECIPES[recipe].networks
    if network and network not in trainable:
        raise ConfigError(
            f"The {recipe} recipe cannot train gan.network={network}: "
            f"set gan.network={trainable[0]}, or gan.recipe=default."
        )
    if config.gan.augment and recipe != "local":
        raise ConfigError(f"The {recipe} recipe has no augmentation: set gan.augment=false, or gan.recipe=local.")
    return network or trainable[0], recipe


def default_judge_steps(generator_steps: int) -> int:
    return min(generator_steps // 4, MAX_DEFAULT_JUDGE_STEPS)


def _editor(config: ConfigDict, generator: GeneratorStage) -> Editing | None:
    steps = config.encoder.steps
    if steps is None:
        steps = min(math.ceil(generator.steps / 5), MAX_DEFAULT_EDITOR_STEPS)
    if generator.network == "vae" or not steps:
        return None
    if config.encoder.network == "editor":
        return EditorStage(steps, config.gan.backbone or DEFAULT_BACKBONE)
    if config.encoder.network == "vae":
        return GeneratorStage("vae", steps, network="vae", recipe="vae")
    return InverseStage(steps, generator.steps)
