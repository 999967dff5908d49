"""What the user is told on standard error, by way of absl's logging."""

import logging
import sys

import absl.logging

# A child of absl's logger, so that our lines show without the chatter that Orbax and TFDS log at the same level.
LOG = absl.logging.get_absl_logger().getChild("causalgan_jax")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            text = f"{record.levelname.lower()}: {' '.join(text.splitlines())}"
        tqdm.write(text, file=sys.stderr)  # above any progress bar


LOG.addHandler(_Console())
LOG.setLevel(logging.INFO)
LOG.propagate = False
