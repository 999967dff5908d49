"""Network disks that fail for a while, or have no locks."""

import errno
import os
import subprocess
import sys

import filelock
import pytest

from causalgan_jax.errors import DataError, TransientError, is_transient
from causalgan_jax.files import lock, paths


def failing(real, code, times, where):
    failures = iter(range(times))

    def call(path, *arguments, **options):
        if str(path).endswith(where) and next(failures, None) is not None:
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    return call


@pytest.mark.parametrize(
    ("function", "question"),
    [
        ("stat", lambda root: (root / "inner").exists()),
        ("stat", lambda root: (root / "inner").is_dir()),
        ("listdir", lambda root: list(root.glob("*/file"))),
        ("scandir", paths.files_below),
    ],
)
def test_a_failed_call_is_never_taken_for_absence(tmp_path, monkeypatch, function, question):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "file").touch()
    root, real = paths.as_path(tmp_path), getattr(os, function)
    monkeypatch.setattr(paths, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(os, function, failing(real, errno.ESTALE, 2, "inner"))
    assert question(root)
    for code, error in [(errno.ESTALE, TransientError), (errno.EACCES, PermissionError)]:
        with monkeypatch.context() as patch, pytest.raises(error):
            patch.setattr(os, function, failing(real, code, 3, "inner"))
            question(root)


def test_the_type_of_an_error_decides_and_not_its_text():
    assert not any(map(is_transient, [KeyError("timed out"), AssertionError(), OSError("503"), DataError("connect")]))
    assert all(map(is_transient, [ConnectionResetError(), TimeoutError(), OSError(errno.EIO, "")]))


def test_a_lock_is_freed_when_its_holder_is_killed(tmp_path):
    folder = paths.as_path(tmp_path)
    hold = "import pathlib, sys; from causalgan_jax.files import lock\n"
    hold += "with lock.exclusive(pathlib.Path(sys.argv[1])): print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", hold, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(lock.Locked) as refusal, lock.exclusive(folder):
            pass
        holder.kill()
    assert not is_transient(refusal.value)
    with lock.exclusive(folder):
        pass


def test_without_flock_a_lock_excludes_and_yet_does_not_outlive_its_holder(tmp_path, monkeypatch):
    def no_flock(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    folder = paths.as_path(tmp_path)
    monkeypatch.setattr(filelock, "lock_descriptor", no_flock)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.3)
    (tmp_path / lock.LOCK_FILE).write_text("left by a trainer that was killed on another node")
    with lock.exclusive(folder):
        monkeypatch.setattr(lock, "LEASE_SECONDS", 9)
        with pytest.raises(lock.Locked), lock.exclusive(folder):
            pass
    assert not list(tmp_path.iterdir())


def test_a_local_path_needs_no_gcsfs_and_a_bucket_names_the_extra(tmp_path):
    code = (
        "import sys; sys.modules['gcsfs'] = None\n"
        "from causalgan_jax.files.paths import as_path\n"
        "print(as_path(sys.argv[1]).exists())\n"
        "as_path('gs://bucket/run')"
    )
    result = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert result.stdout.strip() == "True"
    assert "RunError: gs://bucket/run is in a bucket, which needs pip install 'causalgan-jax[gcs]'" in result.stderr
