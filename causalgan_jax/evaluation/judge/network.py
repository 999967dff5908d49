"""The judge: a classifier that learns from real images alone, and never gives the GAN a gradient."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, UInt8

from causalgan_jax.arrays.chunks import across_devices
from causalgan_jax.arrays.shapes import Pictures, Pixels, to_pictures
from causalgan_jax.generators.shared.layers import Architecture, Trunk, flatten, flip_some
from causalgan_jax.labels.context import Offsets
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, stream, train_state

CHUNK = 64
# Strong regularisation and masked tiles keep the judge off correlated features, such as hair for a mustache.
WEIGHT_DECAY = 1.0
TILES = 4  # along each side of a picture
HIDDEN_SHARE = 0.25  # of the tiles, which are greyed out in training


class Classifier(nn.Module):
    architecture: Architecture
    outputs: int

    @nn.compact
    def __call__(self, pictures: Pictures) -> Float[Array, "n features"]:
        summary = flatten(Trunk(self.architecture, name="trunk")(pictures)[-1])
        return nn.Dense(self.outputs, kernel_init=nn.initializers.zeros, name="head")(summary)


@dataclasses.dataclass(frozen=True)
class Judge:
    classifier: Classifier
    encoding: Encoding
    params: Tree
    steps: int

    def read(self, pixels: Pixels) -> Float[np.ndarray, "n labels"]:
        """The predicted codes."""
        read = functools.partial(_read, self.classifier, self.encoding)
        return np.asarray(across_devices(read, self.params, pixels, size=CHUNK, side=pixels.shape[1]))


def judge_stage(
    classifier: Classifier, encoding: Encoding, offsets: Offsets, *, steps: int, flip: bool, pmean: Pmean
) -> Stage:
    """The offsets supply what the other labels say about each, so the network learns only what the image adds."""
    schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, warmup_steps=steps // 20, decay_steps=steps)
    optimizer = optax.adamw(schedule, weight_decay=WEIGHT_DECAY)

    def init(key: Array) -> Tree:
        size = classifier.architecture.size
        blank = jnp.zeros((1, size, size, classifier.architecture.channels))
        return {"judge": train_state(classifier.init(key, blank), optimizer)}

    def loss(params: Tree, photos: Pictures, batch: Batch) -> Array:
        from_image = jnp.asarray(classifier.apply(params, photos))
        from_other_labels = batch.frozen(batch.data["codes"])
        return encoding.known_nll(from_image + from_other_labels, batch.data)

    def step(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        photos = to_pictures(batch.data["pixels"])
        if flip:
            photos = flip_some(photos, stream(batch.keys, 0))
        photos = _mask_tiles(photos, stream(batch.keys, 1))
        nll, grads = jax.value_and_grad(loss)(state["judge"]["params"], photos, batch)
        return {"judge": apply_gradients(state["judge"], pmean(grads), optimizer)}, {"labels": nll}

    return Stage(init, step, offsets)


def _mask_tiles(pictures: Pictures, keys: Array) -> Pictures:
    hidden = jax.vmap(lambda key: jax.random.bernoulli(key, HIDDEN_SHARE, (TILES, TILES, 1)))(keys)
    return jnp.where(jax.image.resize(hidden, (*pictures.shape[:3], 1), "nearest"), 0, pictures)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _read(
    classifier: Classifier, encoding: Encoding, params: Tree, pixels: UInt8[Array, "n side side channels"]
) -> Float[Array, "n labels"]:
    return encoding.predict(jnp.asarray(classifier.apply(params, to_pictures(pixels))))
