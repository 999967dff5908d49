"""The settings with their defaults, the presets, and the validation of a config."""

import dataclasses
import numbers
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from causalgan_jax.errors import ConfigError, did_you_mean


@dataclasses.dataclass(frozen=True)
class Setting:
    """A default, and the values that are allowed. A default of None is chosen at run time."""

    default: Any
    type: type
    choices: tuple[Any, ...] = ()
    low: float = 1
    high: float = 2**31 - 1


SETTINGS = {
    "seed": Setting(0, int, low=0),
    "graph": Setting("", object),
    "checkpoint_every": Setting(1000, int),
    "log_every": Setting(100, int),
    "profile": Setting(False, bool),
    "data.path": Setting("", str),
    "data.labels": Setting("", str),
    "data.images": Setting("", str),
    "data.types": Setting("", object),
    "data.missing": Setting("", object),
    "data.blank": Setting("", object),
    "data.group": Setting("", str),
    "data.weight": Setting("", str),
    "data.split": Setting("", str),
    "data.slice": Setting("", object),
    "data.use_channels": Setting("", str),
    "data.window": Setting("auto", str),
    "data.fit": Setting(None, str, choices=("crop", "pad")),
    "data.size": Setting(64, int, low=16, high=512),
    "data.crop": Setting(None, int),
    "data.channels": Setting(None, int, choices=(1, 3)),
    "data.flip": Setting(None, bool),
    "data.cache": Setting("", str),
    "controller.recipe": Setting("default", str, choices=("default", "paper", "paper_clipped")),
    "controller.rows": Setting(None, str, choices=("all", "train")),
    "controller.steps": Setting(3000, int),
    "controller.batch_size": Setting(512, int),
    "controller.width": Setting(32, int),
    "gan.network": Setting(None, str),  # checked against gan.networks.NETWORKS before training
    "gan.recipe": Setting("default", str),  # and this against gan.recipes.RECIPES
    "gan.init_from": Setting("", str),
    "gan.backbone": Setting("", str),
    "gan.augment": Setting(False, bool),
    "gan.steps": Setting(10_000, int, low=0),
    "gan.batch_size": Setting(32, int),
    "gan.width": Setting(24, int),
    "gan.learning_rate": Setting(None, float, low=1e-9, high=1),
    "gan.dtype": Setting("float32", str, choices=("float32", "bfloat16")),
    "gan.convolutions": Setting("auto", str, choices=("auto", "native", "cpu")),
    "gan.steps_per_call": Setting(10, int),
    "encoder.network": Setting("inverse", str, choices=("inverse", "vae")),
    "encoder.steps": Setting(None, int, low=0),
    "evaluation.judge_steps": Setting(None, int, low=0),
}

_CELEBA = {
    "graph": "celeba",  # the paper's nine labels
    "data.path": "tfds:celeb_a",
    "data.crop": 148,  # the paper's 108 cuts off the scalp, and Bald with it
    "data.fit": "crop",
    "data.flip": True,  # none of the labels tells left from right
    "controller.rows": "all",  # as in the paper, so that the label fit can be compared with its figures
}

# On photographs DCGAN's samples are more realistic than the VAE's, and the VAE's edits are better. So both are trained.
_PHOTOGRAPHS = {"gan.network": "dcgan", "encoder.network": "vae"}
_BACKBONE = {"gan.backbone": "timm/resnet18.a1_in1k"}

_ACCELERATOR = {
    **_CELEBA,
    **_PHOTOGRAPHS,
    **_BACKBONE,
    "gan.width": 96,
    "gan.learning_rate": 2e-4,  # a third of the recipes' own, for so wide a network
    "gan.dtype": "bfloat16",
    "gan.steps_per_call": 50,  # so that the devices do not wait for Python
    "checkpoint_every": 5000,
}

PRESETS: dict[str, dict[str, Any]] = {
    "demo": {
        "graph": "demo",
        "data.path": "builtin:demo",
        "data.size": 32,  # the smallest at which all six labels are easy to see
        "controller.steps": 2000,
        "gan.steps": 1500,
        "gan.width": 16,
    },
    "celeba": {**_ACCELERATOR, "gan.steps": 200_000, "gan.batch_size": 256},  # about 300 epochs
    "celeba_128": {  # it grows from a run of `celeba`, which `gan.init_from` names
        **_ACCELERATOR,
        "data.size": 128,
        "gan.network": "vae",
        "gan.steps": 50_000,
        "gan.batch_size": 128,
    },
    "celeba_cpu": {**_CELEBA, **_PHOTOGRAPHS, **_BACKBONE, "gan.steps": 11_000, "encoder.steps": 5000},
    "celeba_paper": {  # the authors' settings
        **_CELEBA,
        "controller.recipe": "paper",
        "controller.steps": 20_000,
        "controller.batch_size": 64,
        "gan.recipe": "paper",
        "gan.steps": 100_000,
        "gan.batch_size": 64,
        "gan.width": 64,
        "gan.steps_per_call": 1,  # a step already updates the generator six times
    },
    "digits": {"graph": "thickness -> intensity, digit", "data.size": 28, "gan.steps": 6000},
    "custom": _PHOTOGRAPHS,
}


def get_config(name: str = "demo") -> ConfigDict:
    """A fresh copy of a preset, to change and pass to `train`.

    Args:
        name: `demo`, `celeba`, `celeba_128`, `celeba_cpu`, `celeba_paper`, `digits`, or `custom` for your own data.

    Returns:
        Every setting, in an `ml_collections.ConfigDict`.

    Example:

        >>> get_config("celeba").data.crop
        148
    """
    if name not in PRESETS:
        raise ConfigError(f"Unknown preset {name!r}: {did_you_mean(name, PRESETS)}")
    return from_flat(PRESETS[name])


def from_flat(values: Mapping[str, Any]) -> ConfigDict:
    """A config from dotted keys; the others get their defaults."""
    # Types are checked by `validated`, which can give a better message than ConfigDict's own.
    config = ConfigDict(type_safe=False, convert_dict=False)
    for key, setting in SETTINGS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False, convert_dict=False)
        (config[section] if section else config)[name] = values.get(key, setting.default)
    return config


def to_flat(config: ConfigDict) -> dict[str, Any]:
    def walk(section: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in section.items():
            if isinstance(value, ConfigDict | Mapping) and prefix + name not in SETTINGS:
                yield from walk(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    return dict(walk(config, ""))


def validated(config: ConfigDict) -> ConfigDict:
    """A complete copy in plain types, or a ConfigError for the first setting that cannot work."""
    if not isinstance(config, ConfigDict | Mapping):
        raise ConfigError(f"The config is a {type(config).__name__}: start from get_config(name).")
    return from_flat({key: _checked(key, value) for key, value in to_flat(config).items()})


def with_defaults(config: ConfigDict, defaults: Mapping[str, Any]) -> ConfigDict:
    """A copy in which the `defaults` replace settings that are unset, which is None or empty."""
    values = to_flat(config)
    return from_flat(values | {key: value for key, value in defaults.items() if values[key] in (None, "")})


def resolved(config: ConfigDict) -> ConfigDict:
    """A copy with the safe defaults filled in. They start as None so that a run from an earlier release can differ."""
    fit = "crop" if config.data.crop else "pad"
    return with_defaults(config, {"controller.rows": "train", "data.flip": False, "data.fit": fit})


def setting_named(key: str) -> Setting:
    if key not in SETTINGS:
        raise ConfigError(f"Unknown config key {key!r}: {did_you_mean(key, SETTINGS)}")
    return SETTINGS[key]


def _checked(key: str, value: Any) -> Any:
    setting = setting_named(key)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if setting.type is object or (value is None and setting.default is None):
        return value
    accepted, wanted = {
        int: (numbers.Integral, "a whole number"),
        float: (numbers.Real, "a number"),
        bool: (bool, "true or false"),
        str: (str, "text"),
    }[setting.type]
    if not isinstance(value, accepted):
        raise ConfigError(f"{key}={value!r} cannot work: give {wanted}.")
    value = setting.type(value)
    if setting.choices and value not in setting.choices:
        raise ConfigError(f"{key}={value!r} is unknown: {did_you_mean(str(value), map(str, setting.choices))}")
    if setting.type in (int, float) and not setting.low <= value <= setting.high:
        raise ConfigError(f"{key}={value} is out of range: give {wanted} from {setting.low} to {setting.high}.")
    return value
