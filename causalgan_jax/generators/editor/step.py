"""The editor's training step.

An example is a group of images: their `pixels`, `codes`, which codes are `known`, and the `wanted` values of the labels
that change. Where the data has real pairs, it also has the images of their `partners`, and which images are `paired`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Codes, Pictures, to_pictures
from causalgan_jax.generators.editor import losses
from causalgan_jax.generators.editor.features import Stages, frozen_features
from causalgan_jax.generators.editor.groups import GROUP_SIZE
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.editor.networks import FieldNetwork, PatchDiscriminator, PatchLogits
from causalgan_jax.generators.shared import muon
from causalgan_jax.generators.shared.layers import flip_some
from causalgan_jax.generators.shared.recipe import LEARNING_RATE, ema_rate
from causalgan_jax.generators.shared.spill import difference
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, train_state

DISCRIMINATOR_RATE = 0.02
MAX_GRADIENT = 1.0  # a faint label has large gradients, which would drown out the other steps
WEIGHTS = {
    "left": 1,
    "strength": 6,
    "shortfall": 3,
    "spill": 45,
    "change": 0.5,
    "variation": 1.5,
    "stretch": 3,
    "realism": 0.15,
}
PAIR_WEIGHT = 30  # of the distance to an image's partner, which then replaces all those losses


@dataclasses.dataclass(frozen=True, eq=False)
class EditorRecipe:
    editor: Editor
    real_shapes: Tree  # of what `measuring.measured` gives. The state holds that as `real`, and never changes it.
    pmean: Pmean
    learning_rate: float | None = None  # None for the recipe's own
    flip: bool = False

    def stage(self) -> Stage:
        return Stage(self.init, self.step)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return muon.optimizer(self.learning_rate or LEARNING_RATE)

    @property
    def discriminator_optimizer(self) -> optax.GradientTransformation:
        return optax.adam(DISCRIMINATOR_RATE, b1=0.5, b2=0.99)

    def init(self, key: Array) -> Tree:
        editor = self.editor
        real = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), self.real_shapes)
        stages = [stage[:1] for stage in real["effects"]]
        codes = jnp.zeros((1, len(editor.schema)))
        change = editor.described_change(codes, codes, jnp.ones(1))
        fields_key, reader_key, discriminator_key = jax.random.split(key, 3)
        params = {
            "fields": FieldNetwork(editor.architecture).init(fields_key, stages, stages, change),
            "reader": editor.reader.init(reader_key, stages),
        }
        values = self._changed_values(codes, codes > 0)
        discriminator = PatchDiscriminator(editor.architecture).init(discriminator_key, stages, values)
        return {
            "real": real,
            "editor": train_state(params, self.optimizer),
            "discriminator": train_state(discriminator, self.discriminator_optimizer),
            "ema": params,
        }

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        data = {name: rows.reshape(-1, *rows.shape[2:]) for name, rows in batch.data.items()}
        keys = jax.vmap(lambda key: jax.random.split(key, GROUP_SIZE))(batch.keys).ravel()
        for name in {"pixels", "partners"} & data.keys():
            pictures = to_pictures(data[name])
            data[name] = flip_some(pictures, keys) if self.flip else pictures

        def both_losses(params: Tree, discriminator: Tree) -> tuple[tuple[Array, Array], Metrics]:
            loss, metrics = self.forward(state["real"], params, discriminator, data)
            return (loss, metrics["discriminator"]), metrics

        _, vjp, metrics = jax.vjp(
            both_losses, state["editor"]["params"], state["discriminator"]["params"], has_aux=True
        )
        grads = self.pmean(vjp((1.0, 0.0))[0])
        grads["fields"], _ = optax.clip_by_global_norm(MAX_GRADIENT).update(grads["fields"], optax.EmptyState())
        editor = apply_gradients(state["editor"], grads, self.optimizer)
        discriminator_grads = self.pmean(vjp((0.0, 1.0))[1])
        updates = {
            "editor": editor,
            "discriminator": apply_gradients(state["discriminator"], discriminator_grads, self.discriminator_optimizer),
            "ema": optax.incremental_update(editor["params"], state["ema"], ema_rate(batch.step)),
        }
        return state | updates, metrics

    def forward(self, real: Tree, params: Tree, discriminator: Tree, data: dict[str, Array]) -> tuple[Array, Metrics]:
        """The editor's loss, and the named losses. A label that the table does not give is read from the picture."""
        editor = self.editor
        pictures: Pictures = data["pixels"]
        before = frozen_features(real["space"], editor.architecture, pictures)
        label_outputs = jnp.asarray(editor.reader.apply(params["reader"], before))
        old = editor.encoding.known_or_predicted(label_outputs, data)
        changed = ~jnp.isnan(data["wanted"])
        new = jnp.where(changed, data["wanted"], old)

        effects = editor.real_effects(real["effects"], old, new)
        fields = editor.fields_for(params["fields"], before, effects, old, new)
        edits = fields.resized(editor.size).applied_to(pictures)
        after = frozen_features(real["space"], editor.architecture, edits)

        region = losses.region_of(effects)
        changes = list(map(jnp.subtract, after, before))
        change = difference(edits, pictures)
        on_real = self._judged(discriminator, before, old, changed)
        on_edits = self._judged(discriminator, after, new, changed)
        terms = losses.effect_losses(changes, effects, region)._asdict() | {
            "spill": losses.spill(change, region),
            "change": change.mean((1, 2, 3)),
            "variation": losses.variation(fields),
            "stretch": losses.stretch(fields),
            "realism": losses.realism_loss(on_edits, region),
            "discriminator": losses.discriminator_loss(on_real, on_edits, region),
        }
        loss = jnp.stack([weight * terms[name] for name, weight in WEIGHTS.items()]).sum(0)
        if "partners" in data:
            terms["pair"] = data["paired"] * difference(edits, data["partners"]).mean((1, 2, 3))
            loss = jnp.where(data["paired"], PAIR_WEIGHT * terms["pair"], loss)

        metrics = {name: term.mean() for name, term in terms.items()}
        metrics["reading"] = editor.encoding.known_nll(label_outputs, data)
        return loss.mean() + metrics["reading"], metrics

    def _judged(self, variables: Tree, stages: Stages, codes: Codes, changed: Bool[Array, "n labels"]) -> PatchLogits:
        discriminator = PatchDiscriminator(self.editor.architecture)
        return PatchLogits(*discriminator.apply(variables, stages, self._changed_values(codes, changed)))

    def _changed_values(self, codes: Codes, changed: Bool[Array, "n labels"]) -> Float[Array, "n inputs"]:
        """The centred features of the labels that change, and which those are."""
        encoding = self.editor.encoding
        is_changed = changed[:, encoding.owner]
        centred = 2 * encoding.features(codes) - encoding.discrete[None]
        return jnp.concatenate([is_changed * centred, is_changed], axis=1)
