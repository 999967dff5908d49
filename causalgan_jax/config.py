"""The settings with their defaults, the presets, and the validation of a config."""

import dataclasses
import numbers
import os
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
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
    "data.unlabelled": Setting("", str, choices=("none", "similar", "all")),
    "data.slice": Setting("", object),
    "data.use_channels": Setting("", str),
    "data.window": Setting("auto", str),
    "data.fit": Setting(None, str, choices=("crop", "pad")),
    "data.size": Setting(64, int, low=16, high=512),
    "data.crop": Setting(None, int),
    "data.channels": Setting(None, int, choices=(1, 3)),
    "data.flip": Setting(False, bool),
    "data.cache": Setting("", str),
    "controller.recipe": Setting("default", str, choices=("default", "paper", "paper_clipped")),
    "controller.rows": Setting("train", str, choices=("all", "train")),
    "controller.steps": Setting(3000, int),
    "controller.batch_size": Setting(512, int),
    "controller.width": Setting(32, int),
    "gan.network": Setting(None, str),  # this and the recipe are checked in training/plan.py
    "gan.recipe": Setting("default", str),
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
    "encoder.network": Setting("inverse", str, choices=("inverse", "vae", "editor")),
    "encoder.steps": Setting(None, int, low=0),
    "evaluation.judge_steps": Setting(None, int, low=0),
}

_PACKAGE = Path(__file__).parent
# The presets are the files in configs/, which an installation holds inside the package.
_PRESET_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
PRESETS = sorted(path.stem for path in _PRESET_FOLDER.glob("*.py"))


def get_config(name: str = "demo") -> ConfigDict:
    """A fresh copy of a preset, to change and pass to `train`.

    Args:
        name: `demo`, `celeba`, `celeba_128`, `celeba_cpu`, `celeba_paper`, `chest`, `digits`, or `custom` for
            your own data.

    Returns:
        Every setting, in an `ml_collections.ConfigDict`.

    Example:

        >>> get_config("celeba").data.crop
        148
    """
    if name not in PRESETS:
        raise ConfigError(f"Unknown preset {name!r}: {did_you_mean(name, PRESETS)}")
    preset = runpy.run_path(str(_PRESET_FOLDER / f"{name}.py"))
    return validated(preset["get_config"]())


def from_flat(values: Mapping[str, Any]) -> ConfigDict:
    """A config from dotted keys; the others get their defaults."""
    # Types are checked by `validated`, which can give a better message than ConfigDict's own.
    config = ConfigDict(type_safe=False, convert_dict=False)
    for key, setting in SETTINGS.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False, convert_dict=False)
        parent = config[section] if section else config
        parent[name] = values.get(key, setting.default)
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


def setting_named(key: str) -> Setting:
    if key not in SETTINGS:
        raise ConfigError(f"Unknown config key {key!r}: {did_you_mean(key, SETTINGS)}")
    return SETTINGS[key]


def _checked(key: str, value: Any) -> Any:
    setting = setting_named(key)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, ConfigDict):  # what a config file's ConfigDict makes of a dict, such as a graph
        value = value.to_dict()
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
    if setting.choices and value not in (*setting.choices, setting.default):
        raise ConfigError(f"{key}={value!r} is unknown: {did_you_mean(str(value), map(str, setting.choices))}")
    if setting.type in (int, float) and not setting.low <= value <= setting.high:
        raise ConfigError(f"{key}={value} is out of range: give {wanted} from {setting.low} to {setting.high}.")
    return value
