"""The config that `--config` and the `--config.KEY` flags describe."""

import contextlib
import re
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl.flags import FlagValues
from ml_collections import ConfigDict, config_flags

from causalgan_jax.config import from_flat, get_config, setting_named, to_flat, validated
from causalgan_jax.errors import CausalGanError, ConfigError


def read_config(name: str, overrides: Mapping[str, Any]) -> ConfigDict:
    """A preset, a config file or a run's record, with the `overrides` applied. Numbers may be given as text."""
    if Path(name).name == "run.json":
        from causalgan_jax.training.run_folder import RunFolder  # slow to import, and --help needs none of it

        return overridden(RunFolder(name.removesuffix("run.json") or ".").config(), overrides)
    is_file = name.endswith(".py") or "/" in name
    return overridden(validated(_from_file(Path(name)) if is_file else get_config(name)), overrides)


def overridden(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    return validated(from_flat(to_flat(config) | {key: _typed(key, value) for key, value in overrides.items()}))


def parse_overrides(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The values of the `--config.KEY` flags by key, and the other words."""
    words = list(words)
    for at in reversed(range(len(words) - 1)):  # absl alone would not take a boolean's value after a space
        if re.fullmatch(r"--config\.[^=]*", words[at]) and words[at + 1].lower() in ("true", "false"):
            words[at] += f"={words.pop(at + 1)}"
    keys = [match[1] for word in words if (match := re.match(r"--?(?:no)?config\.([^=]*)", word))]
    # config_flags parses a flag as the type of the value that it replaces, which may be None or a whole graph.
    template = from_flat({key: False if setting_named(key).type is bool else "" for key in keys})
    values = FlagValues()
    config_flags.DEFINE_config_dict("config", template, flag_values=values, sys_argv=words)
    others = values(["causalgan", *words])[1:]
    return config_flags.get_override_values(values["config"]), others


def _typed(key: str, value: Any) -> Any:
    setting = setting_named(key)
    if setting.default is None and str(value).lower() == "none":
        return None
    with contextlib.suppress(ValueError):  # `validated` says what is wrong with it
        return setting.type(value) if setting.type in (int, float) else value
    return value


def _from_file(path: Path) -> ConfigDict:
    if not path.is_file():
        raise ConfigError(f"There is no config file {path}: check the path, or name a preset such as --config=demo.")
    try:
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise ConfigError(f"{path} defines no get_config(): add one that returns the config.")
        return namespace["get_config"]()
    except CausalGanError:
        raise
    except Exception as error:  # the user's own code, which may raise anything
        raise ConfigError(f"{path} failed with {type(error).__name__} ({error}): fix the file.") from error
