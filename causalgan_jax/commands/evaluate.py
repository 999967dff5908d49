from types import SimpleNamespace

from causalgan_jax.pipeline import evaluate


def run(flags: SimpleNamespace) -> None:
    evaluate(flags.workdir, n=flags.n, dinov2=flags.dinov2, fid=flags.fid, inception=flags.inception)
