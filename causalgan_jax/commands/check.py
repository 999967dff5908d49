from types import SimpleNamespace

from causalgan_jax import sheets
from causalgan_jax.commands.configuration import read_config, workdir
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.whole import write_whole
from causalgan_jax.graph import read_graph
from causalgan_jax.pipeline import prepare
from causalgan_jax.report.data_summary import summarise
from causalgan_jax.training.run_folder import RunFolder


def run(flags: SimpleNamespace) -> None:
    config = read_config(flags)
    graph = read_graph(config.graph)
    dataset = prepare(config, graph)
    print(summarise(graph, dataset))
    if dataset.images is not None:
        pixels = dataset.images.pixels
        write_whole(as_path(flags.out), sheets.png(sheets.grid(pixels[:: max(1, len(pixels) // 64)][:64])))
        print(f"The images, as cropped: {flags.out}")
    if flags.workdir:
        folder = RunFolder(workdir(flags))
        folder.require_usable(config, graph)
        folder.require_same_data(dataset)
