import signal
from types import SimpleNamespace

from causalgan_jax.commands.configuration import read_config, workdir
from causalgan_jax.errors import Interrupted


def run(flags: SimpleNamespace) -> None:
    def stop(number: int, _: object) -> None:
        raise Interrupted(number)

    config = read_config(flags)
    # Importing JAX takes seconds, in which SIGTERM should end as it does later.
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        from causalgan_jax.pipeline import train

        train(config, workdir(flags))
    finally:
        signal.signal(signal.SIGTERM, previous)
