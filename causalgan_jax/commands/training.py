"""`causalgan train`, `check` and `evaluate`."""

from pathlib import Path
from types import SimpleNamespace

from ml_collections import ConfigDict

from causalgan_jax import forecast, pipeline, sheets
from causalgan_jax.commands.configuration import overridden
from causalgan_jax.data.cache import MAX_BYTES, cache_folder, cache_size
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.pictures import write_picture
from causalgan_jax.graph import read_graph
from causalgan_jax.report.data_summary import describe_data
from causalgan_jax.training import devices
from causalgan_jax.training.run_folder import RunFolder


def train(flags: SimpleNamespace) -> None:
    pipeline.train(_config(flags), flags.workdir or f"runs/{Path(flags.config or 'demo').stem}")


def check(flags: SimpleNamespace) -> None:
    config = _config(flags)
    run = RunFolder(flags.workdir) if flags.workdir else None
    graph = read_graph(config.graph)
    config = pipeline.configured(config, graph, run)
    dataset = pipeline.prepare(config, graph, run=run)
    print(describe_data(graph, dataset))
    if dataset.images is not None:
        pixels = dataset.images.pixels
        cache = cache_folder(config.data.cache)
        print(f"Image cache: {cache}, {cache_size(cache) / 2**30:.2f} GiB of about {MAX_BYTES >> 30} at most")
        write_picture(as_path(flags.out), sheets.grid(pixels[:: max(1, len(pixels) // 64)][:64]))
        print(f"The images, as the model sees them: {flags.out}")
    if run:
        run.require_same_data(dataset)
    print("Each stage on this machine, with its time and memory:", flush=True)
    with devices.explained_failures("The trial", "lower gan.batch_size, gan.width or data.size"):
        for cost in forecast.costs(config, graph, dataset, run):
            print(cost, flush=True)


def evaluate(flags: SimpleNamespace) -> None:
    options = {name: getattr(flags, name) for name in ("n", "dinov2", "dinov2_side", "fid", "inception")}
    pipeline.evaluate(flags.workdir, **options)


def _config(flags: SimpleNamespace) -> ConfigDict:
    """What the flags describe. Without --config, they change the settings of the run in --workdir, if there is one."""
    if flags.config is None and flags.workdir and (run := RunFolder(flags.workdir)).exists():
        return overridden(run.config(), flags.overrides)
    return flags.settings
