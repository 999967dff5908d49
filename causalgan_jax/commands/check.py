from types import SimpleNamespace

from causalgan_jax import sheets
from causalgan_jax.commands.configuration import read_config, workdir
from causalgan_jax.data.cache import MAX_BYTES, cache_folder, cache_size
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.pictures import write_picture
from causalgan_jax.graph import read_graph
from causalgan_jax.pipeline import prepare
from causalgan_jax.report.data_summary import summarise
from causalgan_jax.training.run_folder import RunFolder


def run(flags: SimpleNamespace) -> None:
    config = read_config(flags)
    graph = read_graph(config.graph)
    folder = RunFolder(workdir(flags)) if flags.workdir else None
    dataset = prepare(config, graph, run=folder)
    print(summarise(graph, dataset))
    if dataset.images is not None:
        pixels = dataset.images.pixels
        cache = cache_folder(config.data.cache)
        print(f"Image cache: {cache}, {cache_size(cache) / 2**30:.2f} GiB of about {MAX_BYTES >> 30} at most")
        write_picture(as_path(flags.out), sheets.grid(pixels[:: max(1, len(pixels) // 64)][:64]))
        print(f"The images, as cropped: {flags.out}")
    if folder:
        folder.require_usable(config, graph)
        folder.require_same_data(dataset)
