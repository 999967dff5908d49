"""A small flow-matching model in Flax under the demo's controller. It edits real images by inverting its flow.

python examples/flow_matching.py --workdir=runs/demo --out=flow
"""

import argparse
import dataclasses
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import causalgan_jax as cg
from causalgan_jax.data.demo import CAUSAL_MODEL, demo_people, draw_faces

PATCH = 4  # pixels along a patch's side
BATCH = 32


class Velocity(nn.Module):
    """An MLP-Mixer on patches. The time and the labels scale and shift the input of each block."""

    width: int
    blocks: int

    @nn.compact
    def __call__(self, images, times, labels):
        n = len(images)
        cells = images.shape[1] // PATCH  # patches along the image's side
        patches = images.reshape(n, cells, PATCH, cells, PATCH * 3).swapaxes(2, 3).reshape(n, cells**2, -1)
        x = nn.Dense(self.width)(patches)
        x += self.param("positions", nn.initializers.normal(), (1, cells**2, self.width))

        time_features = jnp.cos(times[:, None] * np.pi * np.arange(1, 9)[None])
        context = jnp.concatenate([time_features, 2 * labels - 1], axis=1)
        context = nn.silu(nn.Dense(self.width)(context))[:, None]
        for _ in range(self.blocks):
            modulation = nn.Dense(2 * self.width, kernel_init=nn.initializers.zeros)(context)
            scale, shift = jnp.split(modulation, 2, axis=2)
            h = nn.RMSNorm()(x) * (1 + scale) + shift
            mixed_across_patches = nn.Dense(cells**2)(h.swapaxes(1, 2)).swapaxes(1, 2)
            h = jnp.concatenate([h, mixed_across_patches], axis=2)
            x = x + nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(h)))

        velocity = nn.Dense(patches.shape[2], kernel_init=nn.initializers.zeros)(x)
        # The velocity is mostly a multiple of the input. This skip carries that part, which frees the network's width.
        velocity += nn.Dense(1)(context) * patches
        return velocity.reshape(n, cells, cells, PATCH, PATCH * 3).swapaxes(2, 3).reshape(images.shape)


@dataclasses.dataclass(frozen=True)
class Flow(cg.ImageModel):
    """The latent is the noise at time 0, and the image is where the flow has carried it by time 1."""

    labels: tuple[str, ...] = tuple(CAUSAL_MODEL)
    shape: tuple[int, int, int] = (32, 32, 3)
    width: int = 64
    blocks: int = 4
    solver_steps: int = 8

    def sample_latent(self, weights, keys):
        return jax.vmap(lambda key: jax.random.normal(key, self.shape))(keys)

    def decode(self, weights, latent, labels):
        return self.integrate(weights, latent, labels, start=0, end=1).clip(-1, 1)

    def abduct(self, weights, images, labels, keys):
        return self.integrate(weights, images, labels, start=1, end=0)

    def integrate(self, weights, x, labels, start, end):
        """Carries `x` along the flow from one time to another, by the midpoint rule."""
        dt = (end - start) / self.solver_steps

        def velocity(x, time):
            return Velocity(self.width, self.blocks).apply(weights, x, jnp.full(len(x), time), labels)

        def step(number, x):
            time = start + number * dt
            return x + dt * velocity(x + dt / 2 * velocity(x, time), time + dt / 2)

        return jax.lax.fori_loop(0, self.solver_steps, step, x)


def train(flow, steps):
    table, looks = demo_people(4000, seed=0)
    images = draw_faces(table, looks, flow.shape[0]) / np.float32(127.5) - 1
    labels = np.float32([table[name] for name in flow.labels]).T
    network = Velocity(flow.width, flow.blocks)
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, 4e-3, steps // 20, steps), b2=0.99)

    def loss(weights, images, labels, key):
        noise_key, time_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, images.shape)
        times = jax.random.uniform(time_key, (len(images),))
        true_velocity = images - noise
        between = noise + times[:, None, None, None] * true_velocity
        return jnp.square(network.apply(weights, between, times, labels) - true_velocity).mean()

    @jax.jit
    def update(weights, opt_state, *batch):
        gradients = jax.grad(loss)(weights, *batch)
        updates, opt_state = optimizer.update(gradients, opt_state)
        return optax.apply_updates(weights, updates), opt_state

    weights = jax.jit(network.init)(jax.random.key(0), images[:1], np.zeros(1, np.float32), labels[:1])
    opt_state = jax.jit(optimizer.init)(weights)
    batches = np.random.default_rng(0).integers(len(images), size=(steps, BATCH))
    for step, rows in enumerate(batches):
        weights, opt_state = update(weights, opt_state, images[rows], labels[rows], jax.random.key(step))
    return weights


def brightness(images):
    """A stand-in for a classifier to audit."""
    return images.mean((1, 2, 3))


def main(workdir, out, steps, flow):
    weights = train(flow, steps)
    cg.save(cg.with_generator(cg.load(workdir), flow, weights), out)
    params = cg.load(out, image_models=[Flow])

    key = jax.random.key(0)
    table, looks = demo_people(128, seed=1)
    photos = cg.encode(params, draw_faces(table, looks, flow.shape[0]), table, key=key)
    rows = {
        "given Mustache=1": cg.condition(params, {"Mustache": 1}, n=10, key=key),
        "do(Mustache=1)": cg.intervene(params, {"Mustache": 1}, n=10, key=key),
        "real": photos[:10],
        "had they been men": cg.counterfactual(params, photos[:10], {"Male": 1}),
    }
    cg.grid(rows).save(out / "sheet.png")
    result = cg.audit(params, brightness, "Male", samples=photos, threshold=128)
    print(result)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", default="runs/demo")
    parser.add_argument("--out", type=Path, default="flow")
    parser.add_argument("--steps", type=int, default=3000)
    main(**vars(parser.parse_args()), flow=Flow())
