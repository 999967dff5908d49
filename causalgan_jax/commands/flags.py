"""The commands and their flags. Nothing slow is imported here, so `--help` answers at once."""

import secrets
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

from absl import flags
from absl.flags import argparse_flags

from causalgan_jax.commands.configuration import parse_overrides, read_config
from causalgan_jax.errors import ConfigError, did_you_mean

SETTINGS_HELP = "Any setting can be changed with --config.KEY=VALUE, such as --config.data.path=DIR."
Flags = dict[str, dict[str, Any]]  # the arguments of `add_argument`, by the flag's name


def _flag(meaning: str, default: Any = None, **options: Any) -> dict[str, Any]:
    if default:
        meaning += f" (default: {default})"
    return {"help": meaning, "default": default, **options}


def _labels(meaning: str, *, required: bool = False) -> dict[str, Any]:
    meaning += "; repeat the flag or join with commas"
    return _flag(meaning, [], action="append", metavar="LABEL=VALUE", required=required)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**31:
        raise ValueError(text)
    return int(text)


_TRAIN: Flags = {
    "config": _flag("a preset, a Python file or a run's run.json (default: the run in --workdir, or else demo)"),
    "workdir": _flag("the run folder; training defaults to runs/ and the config's name"),
}
_RUN: Flags = {"workdir": _flag("the run folder", required=True)}
_MODEL: Flags = {
    "workdir": _flag("a run folder or a saved model", required=True),
    "image_model": _flag("the class of your own image model, if the model has one", metavar="MODULE:CLASS"),
}
# Commands that estimate a number default to a fixed seed. Those that draw individuals default to a fresh one.
_SEED: Flags = {"seed": _flag("the random seed, from 0 to 2**31 - 1 (default: 0)", 0, type=seed)}
_FRESH: Flags = {
    "seed": _flag("the random seed, from 0 to 2**31 - 1 (default: a new one, which is printed)", type=seed)
}
_PATHS: Flags = {
    "cut": _flag("an edge to remove, as 'CAUSE -> EFFECT'", [], action="append"),
    "hold": _flag("labels that keep their natural values", [], action="append"),
}
_GIVEN: Flags = {"given": _labels("labels that are observed, with LOW..HIGH for a range and A|B for a set")}
_DO: Flags = {"do": _labels("labels to set, with 0:0.3|1:0.7 for a distribution and natural+1 for a shift")}
_CHECK: Flags = {"out": _flag("where to write a sheet of the images as the model sees them", "check.png")}
_SAMPLE: Flags = {"n": _flag("how many", 64, type=int), "out": _flag("a new or empty folder", required=True)}
_QUERY: Flags = {"event": _labels("the event to find the probability of", required=True)}
_EFFECT: Flags = {
    "event": _labels("the outcome: a numeric label's name, or an event", required=True),
    "change": _flag("the label to change, and its two values", required=True, metavar="LABEL=BEFORE,AFTER"),
    "labels": _flag("the table that was trained on, for a confidence interval"),
}
_EVALUATE: Flags = {
    "n": _flag("images to compare with real ones", 2000, type=int),
    "dinov2": _flag("a model hub name or a folder", "facebook/dinov2-small"),
    "dinov2_side": _flag("the side at which DINOv2 sees images; published figures use 224", 112, type=int),
    "fid": _flag("images for an Inception FID and KID, usually 50000", 0, type=int),
    "inception": _flag("a model hub name, a folder or a file", "timm/inception_v3.tv_in1k"),
}
_PHOTOS: Flags = {
    "image": _flag("a photograph, or a folder or zip of them"),
    "table": _flag("the true labels of the images in --image; its rows are the ones that are used"),
    "held_out": _flag("use the run's held-out images, in place of --image", False, action="store_true"),
}
_EDIT: Flags = _PHOTOS | {
    "do": _labels("labels to set", required=True),
    "labels": _labels("true labels of the photographs; the others are predicted"),
    "out": _flag(
        "a PNG file, or a folder for several; NAME.full.png has the full size, and edits.csv the labels", required=True
    ),
    "refine": _flag("optimisation steps on each photograph's latent", 0, type=int),
}
_LABEL: Flags = {
    "image": _flag("a folder or zip of images", required=True),
    "out": _flag("a new CSV file, for the file names, the predicted labels and their confidences", required=True),
}
_AUDIT: Flags = {
    "classifier": _flag("a function from uint8 images to scores", required=True, metavar="MODULE:FUNCTION"),
    "label": _flag("the label to change, with two values unless binary", required=True, metavar="LABEL[=BEFORE,AFTER]"),
    "by": _flag("labels, or columns of the table, whose values define subgroups", [], action="append"),
    "target": _flag("the label or column that the classifier predicts, for error rates", metavar="NAME[=VALUE]"),
    "paths": _flag("split the indirect change among the label's children", False, action="store_true"),
    "output": _flag("the class to audit, if the classifier has several"),
    "threshold": _flag("the score above which the decision is yes", type=float),
    "n": _flag("how many individuals to draw", 1024, type=int),
    "out": _flag("a new or empty folder, for the tables and a sheet of pairs"),
}
_EXPLORE: Flags = {"port": _flag("the port to listen on; 0 takes any free one", 7860, type=int)}

# Each command's function in this package, its purpose, and its flags.
COMMANDS: dict[str, tuple[str, str, Flags]] = {
    "train": ("training:train", "train a model, or resume its training", _TRAIN),
    "check": ("training:check", "show how the data and the graph are read, without training", _TRAIN | _CHECK),
    "sample": ("sample:run", "write samples and their labels", _MODEL | _SAMPLE | _DO | _GIVEN | _PATHS | _FRESH),
    "query": ("questions:query", "print a probability", _MODEL | _QUERY | _DO | _GIVEN | _PATHS | _SEED),
    "effect": ("questions:effect", "print the causal effect of a label", _MODEL | _EFFECT | _GIVEN | _PATHS | _SEED),
    "evaluate": ("training:evaluate", "measure a run, and write its metrics.json and report.html", _RUN | _EVALUATE),
    "edit": ("edit:run", "write counterfactuals of photographs", _MODEL | _EDIT | _PATHS | _FRESH),
    "label": ("label:run", "write the labels that a model predicts for images", _MODEL | _LABEL),
    "audit": ("audit:run", "print how a classifier's score depends on a label", _MODEL | _AUDIT | _PHOTOS | _SEED),
    "explore": ("explore:run", "open a local web page on which to query a model", _MODEL | _EXPLORE),
}


class _Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(inherited_absl_flags=flags.FlagValues(), allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message.strip().rstrip('.')}; see {self.prog} --help.")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    """The program's parser, and each command's by its name."""
    parser = _Parser(prog="causalgan", description="CausalGAN in JAX. With no command, it trains.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (function, purpose, command_flags) in COMMANDS.items():
        epilog = SETTINGS_HELP if "config" in command_flags else None
        command = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog)
        command.set_defaults(function=f"{__package__}.{function}")
        for flag, options in command_flags.items():
            command.add_argument(f"--{flag}", **options)
    return parser, commands.choices


def parse(words: Sequence[str]) -> SimpleNamespace:
    """The flags' values. `function` names the command's function, and `settings` is the config if it takes one."""
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--helpshort", "--helpfull")):
        words = ["train", *words]
    if words[0] not in COMMANDS and not words[0].startswith("-"):
        raise ConfigError(f"Unknown command {words[0]!r}: {did_you_mean(words[0], COMMANDS)}")
    parser, command_parsers = _parsers()
    command = command_parsers.get(words[0], parser)
    try:
        values, others = parser.parse_known_args(words, SimpleNamespace())
        if hasattr(values, "config"):
            values.overrides, others = parse_overrides(others)
            values.settings = read_config("demo" if values.config is None else values.config, values.overrides)
    except flags.Error as error:
        command.error(str(error))
    if others:
        command.error(f"unrecognized arguments: {' '.join(others)}")
    values.seed_is_fresh = getattr(values, "seed", 0) is None
    if values.seed_is_fresh:
        values.seed = secrets.randbits(31)
    return values
