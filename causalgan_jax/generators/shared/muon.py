"""The optimiser of the VAE and the editor: Muon (Jordan et al., 2024) for the hidden layers, and Adam for all else.

Muon gives every direction of a kernel's update the same size. Under Adam a VAE's latent keeps a dozen directions.
"""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from causalgan_jax.stage import Tree

RATE_MULTIPLIER = 25  # of `gan.learning_rate`, since the weights are stored at unit scale
WARMUP_STEPS = 30
DECAY_STEPS = 1000  # after about so many, the learning rate falls as 1 / step
MIN_RATE_FRACTION = 0.15

MOMENTUM = 0.9
ADAM_GAIN = 4 / 3  # on the learning rate
WEIGHT_DECAY = 0.05  # of Muon's kernels
MIN_CHANNELS = 16  # on both sides of such a kernel
POLYNOMIAL = 3.4445, -4.775, 2.0315  # of Jordan's Newton-Schulz iteration
ITERATIONS = 4


def optimizer(learning_rate: float) -> optax.GradientTransformation:
    def schedule(step: Tree) -> Array:
        """It does not depend on the length of the run, so a run can be extended."""
        decay = jax.lax.rsqrt(1 + jnp.square(step / DECAY_STEPS))
        fraction = jnp.minimum((step + 1) / WARMUP_STEPS, jnp.maximum(decay, MIN_RATE_FRACTION))
        return RATE_MULTIPLIER * learning_rate * fraction

    muon = optax.chain(
        optax.trace(MOMENTUM, nesterov=True),
        optax.stateless_with_tree_map(lambda update, kernel: orthogonalised(update) + WEIGHT_DECAY * kernel),
    )
    adam = optax.chain(optax.scale_by_adam(MOMENTUM, 0.99), optax.scale(ADAM_GAIN))
    return optax.chain(optax.partition({"muon": muon, "adam": adam}, _parts), optax.scale_by_learning_rate(schedule))


def orthogonalised(update: Float[Array, "*rows columns"]) -> Float[Array, "*rows columns"]:
    """The update with its singular values made about equal, and its entries of about unit size.

    The iteration runs on the small Gram matrix, so the kernel itself takes part in only two products. On a CPU,
    `optax.contrib.muon` takes about 1.7 times as long.
    """
    matrix = update.reshape(-1, update.shape[-1])
    if len(matrix) < matrix.shape[1]:
        return orthogonalised(matrix.T).T.reshape(update.shape)
    matrix = matrix / (jnp.linalg.norm(matrix) + 1e-12)
    # The Gram matrix squares the condition number, which an accelerator's default precision cannot hold.
    with jax.default_matmul_precision("highest"):
        gram = matrix.T @ matrix
        identity = jnp.eye(matrix.shape[1])
        bound = jnp.linalg.norm(gram) + 1e-24  # on its largest eigenvalue

        def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            gram, product = carry
            factor = POLYNOMIAL[0] * identity + POLYNOMIAL[1] * gram + POLYNOMIAL[2] * gram @ gram
            return factor @ gram @ factor, product @ factor

        product = jax.lax.fori_loop(0, ITERATIONS, iterate, (gram / bound, identity / jnp.sqrt(bound)))[1]
        return (matrix @ product).reshape(update.shape) * len(matrix) ** 0.5


def _parts(params: Tree) -> Tree:
    def part(path: Tree, array: Array) -> str:
        return "muon" if path[-1].key == "kernel" and min(array.shape[-2:]) >= MIN_CHANNELS else "adam"

    return jax.tree.map_with_path(part, params)
