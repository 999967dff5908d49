"""Looks for XLA's cliffs: the rate of every convolution of every preset, forward and backward.

python benchmarks/layers.py [--presets celeba_cpu ...]

A layer that halves the image and its transpose, which doubles it, are timed alone and inside `scan`.
"""

import argparse
import time

import jax
import jax.numpy as jnp

import causalgan_jax as cg
from causalgan_jax.config import PRESETS
from causalgan_jax.generators.catalogue import NETWORKS, RECIPES
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.training.plan import network_and_recipe

BATCH, TURNS = 32, 3


def shapes(preset):
    config = cg.get_config(preset)
    network, recipe = network_and_recipe(config)
    kernel = NETWORKS[network].sizes[RECIPES[recipe].conditioning].kernel
    form = Architecture(config.data.size, 3, config.gan.width, kernel)
    for level, pair in enumerate(zip([form.channels, *form.widths[:-1]], form.widths, strict=True)):
        yield form.grid << (form.levels - level), *pair, form.kernel


def rates(side, large, small, size):
    """GFLOP/s of a forward pass with both gradients: down, down in a scan, up, up in a scan."""
    kernel, conv = jnp.full((size, size, large, small), 1e-3), Architecture(side, 3, small).conv
    flops = 3 * 2 * kernel.size * BATCH * (side // 2) ** 2
    for convolve, shape in ((conv.down, (side, side, large)), (conv.up, (side // 2, side // 2, small))):

        def turn(inputs, _=None, convolve=convolve):
            grads = jax.grad(lambda pair: jnp.square(convolve(*pair)).mean())(inputs)
            return jax.tree.map(jnp.subtract, inputs, grads), None

        inputs = jnp.ones((BATCH, *shape)), kernel
        for program, turns in ((turn, 1), (lambda inputs, turn=turn: jax.lax.scan(turn, inputs, length=TURNS), TURNS)):
            compiled, seconds = jax.jit(program).lower(inputs).compile(), []
            for _ in range(2):
                start = time.perf_counter()
                jax.block_until_ready(compiled(inputs))
                seconds.append(time.perf_counter() - start)
            yield turns * flops / min(seconds) / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    print("GFLOP/s\n| side | channels | kernel | down | in scan | up | in scan |")
    for layer in dict.fromkeys(shape for preset in parser.parse_args().presets for shape in shapes(preset)):
        side, large, small, size = layer
        print(f"| {side} | {large} to {small} | {size} | {' | '.join(f'{rate:.0f}' for rate in rates(*layer))} |")
