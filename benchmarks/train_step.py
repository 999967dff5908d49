"""Times our whole GAN step beside PyTorch's, in alternating rounds.

python benchmarks/train_step.py [--config=celeba_cpu] [--network=stylegan] [--batch-sizes 32 64] [--modes eager]

Each contender is a process of its own, so that its memory is its own, and sleeps while another is timed.
The last line ends with our time over PyTorch's best, in float32, at the first batch size.
"""

import argparse
import importlib.util
import multiprocessing
import os
import resource
import statistics
import sys
import time

import numpy as np

import causalgan_jax as cg
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.graph import read_graph

ROWS = 2048


def random_data(config):
    rng, side = np.random.default_rng(0), config.data.size
    codes = rng.integers(0, 2, (ROWS, len(read_graph(config.graph).names))).astype(np.float32)
    return rng.integers(0, 256, (ROWS, side, side, 3), np.uint8), codes


def ours(config, dtype, form):
    """Returns the parameter counts, a function that takes some steps and says how many, and the peak memory."""
    import jax

    from causalgan_jax.controller.model.network import Controller
    from causalgan_jax.data.dataset import Dataset, Images
    from causalgan_jax.labels.kinds import Binary
    from causalgan_jax.training import devices
    from causalgan_jax.training.image_jobs import generator_job
    from causalgan_jax.training.loop import Loop
    from causalgan_jax.training.plan import Plan

    config.gan.update(backbone="", dtype=dtype, convolutions=form)
    graph, (pixels, codes), key = read_graph(config.graph), random_data(config), jax.random.key(0)
    controller = Controller(graph, tuple(map(Binary, graph.names)), config.controller.width)
    dataset = Dataset(controller.labels, codes, Images(pixels, np.arange(ROWS), np.zeros(ROWS, bool), ""), "", {})
    model = cg.Model(controller, jax.jit(controller.init)(key), None)
    job, _ = generator_job(config, Plan.of(config).generator, dataset, model)
    loop = Loop(config.seed, config.checkpoint_every, config.log_every)
    state = devices.replicated(loop.initial_state(job))
    call = loop.parallel(job)
    count = config.gan.steps_per_call
    data = job.feed.take(0, count, devices.local_positions(config.gan.batch_size))

    def steps():
        nonlocal state
        state, _ = jax.block_until_ready(call(state, data, 0, count, 0))
        return count

    sizes = [sum(leaf.size for leaf in jax.tree.leaves(state[name]["params"])) for name in ("generator", "critics")]
    return sizes, steps, lambda: (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def theirs(config, dtype, mode):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # as JAX does by default
    pixels, codes = (torch.from_numpy(array[: config.gan.batch_size]).to(device) for array in random_data(config))
    form = Architecture(config.data.size, 3, config.gan.width)
    twin = importlib.import_module("torch_vae" if config.gan.network == "vae" else "torch_gan")
    trainer = twin.Trainer(config.gan.network, form, codes.shape[1], device, getattr(torch, dtype), mode == "compiled")

    def steps():
        for _ in range(config.gan.steps_per_call):
            trainer.step(pixels, codes)
        if device == "cuda":
            torch.cuda.synchronize()
        return config.gan.steps_per_call

    return trainer.parameter_counts(), steps, lambda: torch.cuda.max_memory_allocated() if device == "cuda" else None


def matrix_rate(dtype):
    """FLOP/s of a large product, which is as fast as this machine goes."""
    import jax

    side = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (side, side), dtype)  # a GPU is faster on constants
    product = jax.jit(lambda a: jax.lax.dot(a, a, preferred_element_type="float32"))
    return 2 * side**3 / min(timed(lambda: product(matrix).block_until_ready())[1] for _ in range(6))


def step_flops(config):
    """dcgan's convolutions: 4.25 passes through the generator's, 7 through the critics' but 5 through their first."""
    form = Architecture(config.data.size, 3, config.gan.width)
    pairs = enumerate(zip([3, *form.widths[:-1]], form.widths, strict=True), 1)
    layers = [2 * 16 * a * b * (form.size >> level) ** 2 for level, (a, b) in pairs]
    return config.gan.batch_size * (11.25 * sum(layers) - 2 * layers[0])


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def serve(pipe, build, *arguments):
    sizes, steps, device_memory = build(*arguments)
    pipe.send((sizes, timed(steps)[1]))
    while pipe.recv():
        count, seconds = timed(steps)
        pipe.send(seconds / count)
    pipe.send(device_memory() or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def race(config, contenders, rounds, rates):
    """Prints a row for each contender, and returns their median seconds a step."""
    context, pipes, first_calls, counts = multiprocessing.get_context("spawn"), {}, {}, set()
    for name in contenders:
        pipe, far_end = context.Pipe()
        context.Process(
            target=serve, args=(far_end, {"ours": ours, "PyTorch": theirs}[name[0]], config, *name[1:])
        ).start()
        far_end.close()
        try:
            sizes, first_calls[name] = pipe.recv()
        except EOFError:
            print(f"| {' '.join(name)} | {config.gan.batch_size} | failed |")
            continue
        pipes[name] = pipe
        counts.add(tuple(sizes))
    times = {name: [] for name in pipes}
    for _ in range(rounds):
        for name, pipe in pipes.items():
            pipe.send(True)
            times[name].append(pipe.recv())
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        pipes[name].send(False)
        batch, compiling = config.gan.batch_size, max(first_calls[name] - seconds * config.gan.steps_per_call, 0)
        print(
            f"| {' '.join(name)} | {batch} | {1000 * seconds:.1f} | {batch / seconds:.0f} "
            f"| {compiling:.1f} | {pipes[name].recv() / 2**20:.0f} "
            + (f"| {step_flops(config) / seconds / rates[name[1]]:.0%} |" if config.gan.network == "dcgan" else "| |")
        )
    if len(counts) != 1:
        sys.exit(f"The parameter counts differ: {counts}")
    return medians, counts.pop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="celeba_cpu")
    parser.add_argument("--network", default="vae", choices=["vae", "dcgan", "stylegan"])
    parser.add_argument("--batch-sizes", type=int, nargs="+")
    parser.add_argument("--forms", nargs="+", default=["auto"], choices=["auto", "cpu", "native"])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"], choices=["float32", "bfloat16"])
    parser.add_argument("--modes", nargs="*", default=["eager", "compiled"], choices=["eager", "compiled"])
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the contenders share a GPU
    if flags.modes and not importlib.util.find_spec("torch"):
        sys.exit("PyTorch is missing: pip install torch, or time our side alone with an empty --modes.")
    config, rates = cg.get_config(flags.config), {dtype: matrix_rate(dtype) for dtype in flags.dtypes}
    config.gan.network = flags.network
    contenders = [("ours", dtype, form) for dtype in flags.dtypes for form in flags.forms]
    contenders += [("PyTorch", dtype, mode) for dtype in flags.dtypes for mode in flags.modes]
    print("Matrix products:", ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in rates.items()))
    print("| step | batch | ms | images/s | compile, s | peak MiB | share of the matrix rate |\n" + "| --- " * 7 + "|")
    results = []
    for batch_size in flags.batch_sizes or [config.gan.batch_size]:
        config.gan.batch_size = batch_size
        results.append(race(config, contenders, flags.rounds, rates))
    medians, (generator, critics) = results[0]
    print(f"Parameters, the same for all: {generator:,} in the generator, {critics:,} in the critics")
    for title, dtypes in (("each at its best precision", flags.dtypes), (f"in {flags.dtypes[0]}", flags.dtypes[:1])):
        best = [
            [t for name, t in medians.items() if name[0] == side and name[1] in dtypes] for side in ("ours", "PyTorch")
        ]
        if all(best):
            print(f"Our time over PyTorch's, {title}: {min(best[0]) / min(best[1]):.2f}")


if __name__ == "__main__":
    main()
