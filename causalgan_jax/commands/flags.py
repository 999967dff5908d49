"""The commands and their flags. Nothing slow is imported here, so `--help` answers at once."""

import re
import textwrap
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

from absl import flags

from causalgan_jax.errors import ConfigError, did_you_mean

SETTING_PREFIX = "--config."
SETTINGS_HELP = "Any setting can be changed with --config.KEY=VALUE, such as --config.data.path=DIR."
HELP_FLAGS = {"-h", "--h", "--he", "--hel", "--help"}


class Command(NamedTuple):
    purpose: str
    define: Callable[[flags.FlagValues], None]


def command_of(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    """The command and its flags. With no command named, it is `train`."""
    if not words or words[0].startswith("-"):
        return "train", words
    if words[0] not in COMMANDS:
        raise ConfigError(f"Unknown command {words[0]!r}: {did_you_mean(words[0], COMMANDS)}")
    return words[0], words[1:]


def parse(command: str, words: Sequence[str]) -> SimpleNamespace:
    """The flags' values by name. `settings` holds the text of each --config.KEY=VALUE."""
    values, settings, rest = _defined(command), {}, []
    for word in _joined(words):
        if word.startswith(SETTING_PREFIX) and "config" in values:
            key, _, text = word.removeprefix(SETTING_PREFIX).partition("=")
            settings[key] = text
        else:
            rest.append(word)
    try:
        if strays := values([command, *rest])[1:]:
            raise flags.Error(f"{strays[0]!r} belongs to no flag")
    except flags.Error as error:
        cause = re.sub(
            r"flag --\w+=None: Flag (--\w+) must have a value other than None", r"\1 is required", str(error)
        )
        raise ConfigError(f"{cause.strip().rstrip('.')}; see causalgan {command} --help.") from None
    return SimpleNamespace(**values.flag_values_dict(), settings=settings)


def help_text(words: Sequence[str]) -> str | None:
    """The help that the words ask for, if any."""
    if not HELP_FLAGS.intersection(words):
        return None
    if words[0] in HELP_FLAGS:
        head = "usage: causalgan [COMMAND] [FLAGS]\n\nCausalGAN in JAX. With no command, it trains."
        rows, tail = {name: command.purpose for name, command in COMMANDS.items()}, SETTINGS_HELP
    else:
        command = command_of(words)[0]
        values = _defined(command)
        head = f"usage: causalgan {command} [FLAGS]\n\n{COMMANDS[command].purpose}"
        rows = {
            f"--{name}": values[name].help + (f" (default: {default})" if (default := values[name].default) else "")
            for name in values
        }
        tail = SETTINGS_HELP if "config" in values else ""
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {name:12}", subsequent_indent=" " * 14)
        for name, text in rows.items()
    ]
    return "\n".join([head, "", *lines, "", tail]).strip()


def _defined(command: str) -> flags.FlagValues:
    values = flags.FlagValues()
    COMMANDS[command].define(values)
    return values


def _joined(words: Sequence[str]) -> list[str]:
    """`--flag value` as `--flag=value`. Left alone, absl would take a following flag for the value."""
    joined, remaining = [], iter(words)
    for word in remaining:
        if word.startswith("--") and word != "--" and "=" not in word:
            if (value := next(remaining, "--")).startswith("--"):
                raise ConfigError(f"{word} has no value: write {word}=VALUE.")
            word = f"{word}={value}"
        joined.append(word)
    return joined


def _train(values: flags.FlagValues) -> None:
    flags.DEFINE_string("config", "demo", "a preset's name or a Python file", values)
    flags.DEFINE_string("workdir", None, "the run folder (default: runs/ and the config's name)", values)


def _check(values: flags.FlagValues) -> None:
    _train(values)
    flags.DEFINE_string("out", "check.png", "where to put a sheet of the images as cropped", values)


def _sample(values: flags.FlagValues) -> None:
    _question(values)
    flags.DEFINE_integer("n", 64, "how many", flag_values=values)
    flags.DEFINE_string("out", None, "a new or empty folder", values, required=True)


def _query(values: flags.FlagValues) -> None:
    _labels(values, "event", "what to find the probability of", required=True)
    _question(values)


def _effect(values: flags.FlagValues) -> None:
    _workdir(values)
    _labels(values, "event", "the outcome: a numeric label's name, or an event", required=True)
    flags.DEFINE_string("change", None, "LABEL=BEFORE,AFTER", values, required=True)
    _labels(values, "given", "labels that are observed")
    flags.DEFINE_string("labels", None, "the table that was trained on, for a 95% interval", values)
    _paths(values)
    _seed(values)


def _evaluate(values: flags.FlagValues) -> None:
    _workdir(values)
    flags.DEFINE_integer("n", 2000, "images to compare with real ones", flag_values=values)
    flags.DEFINE_string("dinov2", "facebook/dinov2-small", "a model hub name or a folder", values)
    flags.DEFINE_integer("fid", 0, "images for an Inception FID and KID, by custom 50000", flag_values=values)
    flags.DEFINE_string("inception", "timm/inception_v3.tv_in1k", "a model hub name, a folder or a file", values)


def _edit(values: flags.FlagValues) -> None:
    _workdir(values)
    flags.DEFINE_string("image", None, "a photograph, or a folder of them", values, required=True)
    _labels(values, "do", "labels to set", required=True)
    _labels(values, "labels", "what is true of the photographs, where it should not be predicted")
    flags.DEFINE_string(
        "out", None, "a PNG file, or a folder if --image is one; NAME.full.png has the full size", values, required=True
    )
    _paths(values)
    flags.DEFINE_integer("refine", 0, "steps spent on improving each likeness", flag_values=values)
    _seed(values)


def _explore(values: flags.FlagValues) -> None:
    _workdir(values)
    flags.DEFINE_integer("port", 7860, "where to listen; 0 takes any free port", flag_values=values)


def _question(values: flags.FlagValues) -> None:
    _workdir(values)
    _labels(values, "do", "labels to set, with 0:0.3|1:0.7 for a distribution and natural+1 for a shift")
    _labels(values, "given", "labels that are observed, with LOW..HIGH for a range and A|B for a set")
    _paths(values)
    _seed(values)


def _paths(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("cut", [], "an edge to remove, as 'CAUSE -> EFFECT'", flag_values=values)
    flags.DEFINE_multi_string("hold", [], "labels that keep their natural values", flag_values=values)


def _workdir(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "the run folder", values, required=True)


def _labels(values: flags.FlagValues, name: str, meaning: str, *, required: bool = False) -> None:
    meaning += ", as LABEL=VALUE; repeat the flag or join with commas"
    flags.DEFINE_multi_string(name, None if required else [], meaning, flag_values=values, required=required)


def _seed(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "picks the random key", 0, 2**31 - 1, values)


COMMANDS = {
    "train": Command("train a model, or carry on training it", _train),
    "check": Command("show what is understood of the data and the graph, without training", _check),
    "sample": Command("write images, their labels and a contact sheet", _sample),
    "query": Command("print a probability", _query),
    "effect": Command("print the difference that a change of one label makes", _effect),
    "evaluate": Command("measure a run, and write metrics.json and report.html in it", _evaluate),
    "edit": Command("show photographs as they would be under an intervention", _edit),
    "explore": Command("open a local page on which to question a model", _explore),
}
