"""The lines to run for each piece of advice. All of them end in a new report, with new verdicts."""

import dataclasses
import json
from typing import NamedTuple

import networkx as nx
from ml_collections import ConfigDict

from causalgan_jax.controller.fitting.hidden import require_discrete_confounding
from causalgan_jax.errors import GraphError
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.files.whole import write_whole
from causalgan_jax.graph import read_graph
from causalgan_jax.graph.dag import HIDDEN, Graph
from causalgan_jax.model.definition import Model
from causalgan_jax.report.scripts import RunPath, Script, Settings
from causalgan_jax.training.run_folder import BEST, RunFolder

GRAPHS = "graphs"  # the folder of the graphs that the advice offers
MIN_STEPS = 4000
MIN_JUDGE_STEPS = 1000
LOW_LEARNING_RATE = 2e-4  # a third of the recipes' own


class Advice(NamedTuple):
    title: str
    text: str
    choices: dict[str, str]  # the lines to run, under a caption if there is a choice
    adding_pictures: str = ""  # the settings with which a fit of the labels alone goes on to pictures


@dataclasses.dataclass(frozen=True)
class Adviser:
    """Has a method for each `Action`."""

    run: RunFolder
    config: ConfigDict
    model: Model
    metrics: Numbers
    script: Script

    def advice(self) -> dict[str, Advice]:
        """For the actions that the verdicts call for, each once."""
        entries = [*self.metrics["verdicts"], self.metrics["more_training"]]
        actions = dict.fromkeys(entry["action"] for entry in entries if entry["action"])
        return {action: getattr(self, action)() for action in actions}

    def evaluate(self) -> Advice:
        text = "It measures what the quick form leaves out, and replaces this page."
        return Advice("Run the full evaluation", text, {"": self.script.evaluate(RunPath())})

    def add_edge(self) -> Advice:
        pair = self.metrics["graph_check"]["contradicted"][0]
        choices = {}
        for number, (caption, graph) in enumerate(self._mended_graphs(pair["first"], pair["second"]).items(), 1):
            file = f"{GRAPHS}/edge-{number}.json"
            write_whole(self.run.path / file, json.dumps(graph.to_setting(), indent=1, ensure_ascii=False).encode())
            settings: Settings = {"graph": RunPath(f"/{file}")}
            if graph.confounders and self.config.controller.recipe != "default":
                settings["controller.recipe"] = "default"
            choices[caption] = settings, f"-edge-{number}"
        text = "Data cannot tell which way an edge runs, and the answers to do() depend on it: choose by what you know."
        return self._labels_alone("Mend the graph", text, choices)

    def add_rows(self) -> Advice:
        return self._labels_alone("Add or fill in rows", "Change the table first.", {"": ({}, "-more-rows")})

    def refit(self) -> Advice:
        settings = {"controller.recipe": "default", "controller.steps": 4 * self.config.controller.steps}
        text = "This takes the default recipe and more steps. If a label's type is wrong, also set data.types."
        return self._labels_alone("Fit the labels again", text, {"": (settings, "-refitted")})

    def train_on(self) -> Advice:
        settings = {"gan.steps": max(2 * self.metrics["run"]["gan_steps"], MIN_STEPS)}
        return Advice("Train on", "The run continues from where it stopped.", {"": self._continued(settings)})

    def train_editor(self) -> Advice:
        """A GAN's inverse edits less well than a VAE, so the VAE replaces it."""
        steps = max(2 * self.metrics["run"]["editor_steps"], MIN_STEPS)
        network = "vae" if self.config.encoder.network == "inverse" else self.config.encoder.network
        lines = self._continued({"encoder.network": network, "encoder.steps": steps}, evaluate=True)
        text = "Real images are edited by a network of its own, which encoder.steps trains. The generator stays."
        return Advice("Train the editor", text, {"": lines})

    def train_judge(self) -> Advice:
        settings = {"evaluation.judge_steps": max(4 * self.metrics["judge"]["steps"], MIN_JUDGE_STEPS)}
        return Advice("Train the judge", "The model stays as it is.", {"": self._continued(settings)})

    def widen(self) -> Advice:
        lines = self._with_pictures({"gan.width": 2 * self.config.gan.width, "gan.init_from": ""}, "-wider")
        return Advice("Try a wider network", "It trains from the start, in a new folder beside this one.", {"": lines})

    def restart_from_best(self) -> Advice:
        rate = self.config.gan.learning_rate
        settings = {"gan.init_from": RunPath(f"/{BEST}"), "gan.learning_rate": rate / 3 if rate else LOW_LEARNING_RATE}
        text = "This trains it further at a lower learning rate, in a new folder beside this one."
        return Advice("Go back to the best model", text, {"": self._with_pictures(settings, "-from-best")})

    def change_images(self) -> Advice:
        text = (
            "Change the data first. Images are held out by a column called split, with train or test in each row. "
            "This then trains from the start, in a new folder beside this one."
        )
        return Advice("Train on other images", text, {"": self._with_pictures({}, "-new-images")})

    def _mended_graphs(self, first: str, second: str) -> dict[str, Graph]:
        """The graph with an edge either way and with a hidden cause, as far as each can be fitted."""
        digraph = self.model.graph.to_networkx()
        setting = self.model.graph.to_setting()
        graphs = {
            f"If {cause} causes {effect}": read_graph(setting | {effect: [*setting[effect], cause]})
            for cause, effect in ((first, second), (second, first))
            if not nx.has_path(digraph, effect, cause)
        }
        confounded = read_graph(setting | {HIDDEN: [*setting.get(HIDDEN, ()), [first, second]]})
        try:
            require_discrete_confounding(confounded, self.model.labels)
        except GraphError:
            return graphs
        return graphs | {f"If something unmeasured causes both {first} and {second}": confounded}

    def _labels_alone(self, title: str, text: str, choices: dict[str, tuple[Settings, str]]) -> Advice:
        """Each choice is some settings, and the suffix of its folder."""
        lines = {
            caption: self.script.train(settings | {"gan.steps": 0}, RunPath(suffix))
            for caption, (settings, suffix) in choices.items()
        }
        text += " The labels alone are fitted, in a new folder beside this one."
        if self.model.image_model is None:
            return Advice(title, text, lines)
        pictures = self.script.settings({"gan.steps": self._gan_steps, "gan.init_from": RunPath()})
        return Advice(title, text, lines, pictures)

    def _continued(self, settings: Settings, *, evaluate: bool = False) -> str:
        if not self.run.has_started("gan"):  # its checkpoints are gone
            return self._with_pictures(settings | {"gan.init_from": RunPath()}, "-continued", evaluate=evaluate)
        return self._with_pictures(settings, "", evaluate=evaluate)

    def _with_pictures(self, settings: Settings, suffix: str, *, evaluate: bool = False) -> str:
        """Training ends with the quick form, so a verdict of the full one needs `evaluate` again."""
        if not self.config.gan.steps:  # the latest command in this folder fitted the labels alone
            settings = {"gan.steps": self._gan_steps} | settings
        lines = self.script.train(settings, RunPath(suffix))
        if evaluate or self.metrics["form"] == "full":
            lines += f"\n{self.script.evaluate(RunPath(suffix))}"
        return lines

    @property
    def _gan_steps(self) -> int:
        return max(self.config.gan.steps, self.metrics["run"]["gan_steps"])
