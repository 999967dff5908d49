import gc
import importlib.metadata
import os
import tempfile
from pathlib import Path

# Set before JAX starts, and inherited by the programs that tests run.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
# For JAX_PLATFORMS=cuda: the workers share one GPU, and some tests compare runs bit for bit.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Their programs run too briefly to repay full optimisation.
_FLAGS = "--xla_gpu_deterministic_ops=true --xla_backend_optimization_level=1"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # its earlier code generator compiles sooner
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
# The workers already fill the cores, and idle BLAS threads would spin.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"
# Tests are mostly compiling, so they share what they compile, and leave the user's own cache alone.
_CACHE = Path(os.environ.get("CAUSALGAN_TEST_CACHE") or tempfile.mkdtemp(prefix="causalgan-tests-"))
os.environ["CAUSALGAN_TEST_CACHE"] = os.environ["XDG_CACHE_HOME"] = str(_CACHE)
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(_CACHE / "compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["HF_HUB_OFFLINE"] = "1"
# With these, a gs:// path reaches loopback only: no search for credentials, telemetry, gRPC or TensorFlow client.
os.environ |= {
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:9",
    "FSSPEC_GCS": '{"token": "anon"}',
    "GCSFS_NO_TELEMETRY": "true",
    "NO_GCE_CHECK": "true",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GOOGLE_API_USE_CLIENT_CERTIFICATE": "false",
    "EPATH_USE_TF": "false",
}

import filelock
import numpy as np
import pytest
import safetensors.numpy

import causalgan_jax as cg
from causalgan_jax.main import GC_THRESHOLD

gc.set_threshold(GC_THRESHOLD)


def tiny_config():
    """The demo, with networks too small and too briefly trained to draw anything."""
    config = cg.get_config("demo")
    config.data.size = 16
    config.controller.steps = 600
    config.controller.batch_size = 64
    config.gan.update(steps=6, width=4, batch_size=8, steps_per_call=2, learning_rate=6e-3)
    config.evaluation.judge_steps = 0
    return config


@pytest.fixture(autouse=True)
def seeded_keys(monkeypatch):
    """Samplers that are given no key still draw anew at each call, but the same in every run of a test."""
    seeds = np.random.SeedSequence(0)
    monkeypatch.setattr("causalgan_jax.queries.keys.SeedSequence", lambda: seeds.spawn(1)[0])


@pytest.fixture(autouse=True)
def local_backbone(monkeypatch, resnet_folder):
    """The tests are offline, so the editor's default backbone is a small random one."""
    monkeypatch.setattr("causalgan_jax.training.plan.DEFAULT_BACKBONE", str(resnet_folder))


@pytest.fixture
def no_trials(monkeypatch):
    """For tests of how `check` reads data, which need not compile a preset's networks."""
    monkeypatch.setattr("causalgan_jax.forecast.costs", lambda *_: ())


@pytest.fixture
def config():
    return tiny_config()


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, worker_id):
    """A finished run, trained once for all workers. Copy it before changing it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "tiny_run"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "figures" / "samples.png").exists():
            cg.train(tiny_config(), folder)
    return folder


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return cg.load(tiny_run)


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    """Random weights with ResNet-18's layout, and few channels."""
    rng, tensors, folder = np.random.default_rng(0), {}, tmp_path_factory.mktemp("resnet")

    def add(conv, norm, outputs, inputs, side):
        tensors[f"{conv}.weight"] = rng.normal(size=(outputs, inputs, side, side)) / side / inputs**0.5
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = rng.uniform(0.5, 1.5, outputs) * (0.1 if part == "running_mean" else 1)

    add("conv1", "bn1", 5, 3, 7)
    for stage, block, number in np.ndindex(3, 2, 2):
        name, halves = f"layer{stage + 1}.{block}", stage > 0 and block == number == 0
        add(f"{name}.conv{number + 1}", f"{name}.bn{number + 1}", 5 + stage, 5 + stage - halves, 3)
        if halves:
            add(f"{name}.downsample.0", f"{name}.downsample.1", 5 + stage, 4 + stage, 1)
    safetensors.numpy.save_file(
        {key: np.float32(value) for key, value in tensors.items()}, folder / "model.safetensors"
    )
    return folder


@pytest.fixture
def compilations():
    """The names of the programs that are compiled, or fetched from the cache, while the test runs."""
    import jax

    names = []

    def note(event, _seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
