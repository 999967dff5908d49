"""The paper's way to train the controller: one Wasserstein critic over the whole label vector."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from causalgan_jax.controller.model.network import Controller
from causalgan_jax.errors import ConfigError
from causalgan_jax.labels.kinds import Binary, Label
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, stream, train_state

CLIP = 0.01  # the largest weight of a clipped critic
PENALTY = 0.1  # the weight of the gradient penalty
CRITIC_WIDTH = 64


def critic_updates(clipped: bool) -> int:
    """The critic's updates in each step, each on a new batch."""
    return 5 if clipped else 20


class JointCritic(nn.Module):
    @nn.compact
    def __call__(self, labels: Float[Array, "n labels"]) -> Float[Array, " n"]:
        x = labels
        for _ in range(3):
            x = nn.leaky_relu(nn.Dense(CRITIC_WIDTH)(x), 0.2)
        return nn.Dense(1)(x)[:, 0]


def require_binary(labels: tuple[Label, ...]) -> None:
    for label in labels:
        if not isinstance(label, Binary):
            raise ConfigError(
                f"The paper's controller takes binary labels only, and {label.name} is {label.kind}: "
                "set controller.recipe=default."
            )


def joint_critic_stage(controller: Controller, pmean: Pmean, *, clipped: bool) -> Stage:
    """With weight clipping and RMSProp, or else with a gradient penalty and Adam.

    An example of the batch holds one real row for each of the critic's updates.
    """
    critic = JointCritic()
    size = len(controller.labels)
    # Clipped weights give tiny gradients, which the usual epsilon would swamp.
    optimizer = optax.rmsprop(5e-5, eps=1e-20) if clipped else optax.adam(8e-5)

    def generate(params: Tree, keys: Array) -> Float[Array, "n labels"]:
        def visit(_mechanism: object, logits: Array, _codes: Array, _index: Array, noise: Array) -> tuple[Array, None]:
            # Straight through: the critic sees true 0s and 1s, and the gradient sees a sigmoid.
            soft = jax.nn.sigmoid(logits[:, 0] + noise)
            return soft + jax.lax.stop_gradient((soft > 0.5) - soft), None

        noise = jax.vmap(lambda key: jax.random.logistic(key, (size,)), out_axes=1)(keys)
        codes, _ = controller.walk(params, jnp.zeros((size, len(keys))), visit, noise)
        return codes.T

    def score(params: Tree, codes: Array) -> Float[Array, " n"]:
        return jnp.asarray(critic.apply(params, codes))

    def critic_loss(params: Tree, real: Array, fake: Array, mix: Array) -> tuple[Array, Array]:
        distance = (score(params, real) - score(params, fake)).mean()
        if clipped:
            return -distance, distance
        between = fake + mix[:, None] * (real - fake)
        gradients = jax.grad(lambda codes: score(params, codes).sum())(between)
        norms = jnp.sqrt(jnp.square(gradients).sum(1) + 1e-12)
        return PENALTY * jnp.square(norms - 1).mean() - distance, distance

    def controller_loss(params: Tree, critic_params: Tree, keys: Array) -> Array:
        return -score(critic_params, generate(params, keys)).mean()

    def update_critic(state: Tree, inputs: tuple[Array, Array, Array]) -> tuple[Tree, Array]:
        grads, distance = jax.grad(critic_loss, has_aux=True)(state["params"], *inputs)
        state = apply_gradients(state, pmean(grads), optimizer)
        if clipped:
            state["params"] = jax.tree.map(lambda weights: weights.clip(-CLIP, CLIP), state["params"])
        return state, distance

    def init(key: Array) -> Tree:
        controller_key, critic_key = jax.random.split(key)
        return {
            "controller": train_state(controller.init(controller_key), optimizer),
            "critics": train_state(critic.init(critic_key, jnp.zeros((1, size))), optimizer),
        }

    def step(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        real = batch.data["codes"].swapaxes(0, 1)  # [updates, n, labels]
        keys = jax.vmap(stream, in_axes=(None, 0))(stream(batch.keys, 0), jnp.arange(len(real))).ravel()
        params = state["controller"]["params"]
        fake = generate(params, keys).reshape(real.shape)
        mix = jax.vmap(jax.random.uniform)(stream(keys, 0)).reshape(real.shape[:2])
        critics, distances = jax.lax.scan(update_critic, state["critics"], (real, fake, mix))
        grads = jax.grad(controller_loss)(params, critics["params"], stream(batch.keys, 1))
        controller_state = apply_gradients(state["controller"], pmean(grads), optimizer)
        return {"controller": controller_state, "critics": critics}, {"critic_distance": distances.mean()}

    return Stage(init, step)
