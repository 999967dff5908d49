"""`causalgan explore`."""

import importlib.util
import os
from time import sleep
from types import SimpleNamespace

from causalgan_jax.commands.loading import load_model
from causalgan_jax.errors import ConfigError
from causalgan_jax.explorer.progress import describe_unfinished
from causalgan_jax.explorer.view import Explorer


def run(flags: SimpleNamespace) -> None:
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise ConfigError("The page needs Starlette and uvicorn: run pip install 'causalgan-jax[explore]'.")
    # The page's Python lines name the model, and should work from any folder.
    workdir = os.path.abspath(flags.workdir) if os.path.exists(flags.workdir) else flags.workdir
    explorer = Explorer(load_model(flags), workdir, describe_unfinished(workdir))
    from causalgan_jax.explorer.server import serving

    print("Preparing the page...", flush=True)
    with serving(explorer, flags.port) as address:
        print(f"Open {address} in a browser. Ctrl+C stops it.", flush=True)
        explorer.warm_up()
        while True:
            sleep(60)
