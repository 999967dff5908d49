"""The config that `--config` and `--config.KEY` describe."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from absl.flags import FlagValues, IllegalFlagValueError
from ml_collections import ConfigDict, config_flags

from causalgan_jax.config import get_config, setting_named, validated
from causalgan_jax.errors import CausalGanError, ConfigError


def read_config(flags: SimpleNamespace) -> ConfigDict:
    is_file = flags.config.endswith(".py") or "/" in flags.config
    config = validated(_from_file(Path(flags.config)) if is_file else get_config(flags.config))
    for key, text in flags.settings.items():
        _override(config, key, text)
    return validated(config)


def _override(config: ConfigDict, key: str, text: str) -> None:
    setting, word = setting_named(key), f"--config.{key}={text}"
    if setting.default is None and text.lower() == "none":
        config.update_from_flattened_dict({key: None})
        return
    # config_flags reads a value as the type of the one that it replaces, which may be None or a whole graph.
    config.update_from_flattened_dict({key: "" if setting.type is object else setting.type()})
    values = FlagValues()
    config_flags.DEFINE_config_dict("config", config, flag_values=values, lock_config=False, sys_argv=[word])
    try:
        values(["causalgan", word])
    except IllegalFlagValueError:
        config.update_from_flattened_dict({key: text})  # `validated` says what is wrong with it


def workdir(flags: SimpleNamespace) -> str:
    return flags.workdir or f"runs/{Path(flags.config).stem}"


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
        raise ConfigError(f"{path} failed with {type(error).__name__} ({error}): mend the file.") from error
