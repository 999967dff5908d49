"""The command line: `python -m causalgan_jax.main`, also installed as `causalgan`."""

import contextlib
import gc
import io
import os
import pkgutil
import shlex
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence

from absl import flags

from causalgan_jax.commands.flags import parse
from causalgan_jax.errors import CausalGanError, CausalGanWarning, Interrupted, TransientError, is_transient
from causalgan_jax.log import LOG

# Exit statuses.
FAILED = 1
TRY_AGAIN = 75  # EX_TEMPFAIL, on which the launchers restart the command

# Importing and tracing make millions of objects that stay. At Python's default, the collector keeps visiting them.
GC_THRESHOLD = 100_000


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    is_training = False
    try:
        values = parse(words)
        is_training = values.command == "train"
        with warnings.catch_warnings():
            warnings.simplefilter("default", CausalGanWarning)
            warnings.showwarning = lambda message, *_, **__: LOG.warning(message)
            command = pkgutil.resolve_name(values.function)
            command(values)
        if values.seed_is_fresh:
            LOG.info(f"To repeat this draw, add --seed={values.seed}")
    except SystemExit as done:
        if done.code:  # from the user's own code; --help exits with 0
            raise
    except KeyboardInterrupt as stop:
        LOG.info(_after_stop(stop, words) if is_training else "Stopped.")
        return 128 + getattr(stop, "number", signal.SIGINT)
    except (CausalGanError, TransientError, OSError) as error:
        cure = "run the same command again" if is_transient(error) else "check the path, its permissions and free space"
        LOG.error(f"{error}: {cure}." if isinstance(error, OSError) else error)
        return TRY_AGAIN if is_transient(error) else FAILED
    except MemoryError:
        LOG.error(f"Out of memory: {'lower gan.batch_size or data.size' if is_training else 'ask for less'}.")
        return FAILED
    except Exception:  # a bug, which a restart would only repeat
        traceback.print_exc()
        return FAILED
    return 0


def _after_stop(stop: KeyboardInterrupt, words: Sequence[str]) -> str:
    if not isinstance(stop, Interrupted):
        saved = ""
    elif stop.unsaved:
        saved = f", without saving the latest steps of the {stop.unsaved} stage"
    else:
        saved = ", with all progress saved"
    return f"Stopped{saved}. To continue: {shlex.join(['python', '-m', 'causalgan_jax.main', *words])}"


def program() -> None:
    """`main`, with the settings that only a whole process should choose."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _cache_compiled_programs()
    gc.set_threshold(GC_THRESHOLD)
    flags.FLAGS.mark_as_parsed()  # the commands have their own flags, so absl's global ones keep their defaults
    signal.signal(signal.SIGTERM, _interrupt)
    sys.exit(main())


def _cache_compiled_programs() -> None:
    """Compiling is most of the time that a command needs to start."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        cache = os.path.join(home, "causalgan_jax", "compiled")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache
        with contextlib.suppress(OSError):  # JAX warns if it cannot write there
            os.makedirs(cache, exist_ok=True)
            os.chmod(cache, 0o700)  # a program can hold statistics of the training data as constants
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)


if __name__ == "__main__":
    program()
