"""The model hub's failures: which of them a retry may cure."""

from collections.abc import Callable

import huggingface_hub.errors
from etils import epath

from causalgan_jax.errors import CausalGanError, first_line, is_transient
from causalgan_jax.files.paths import retried


class HubRefusal(CausalGanError):
    """A file cannot be had from the hub, and asking again would not help."""


def from_hub(download: Callable[[], str], model: str) -> epath.Path:
    """The path that `download` returns. An outage is retried, and then becomes a `TransientError`."""

    def attempt() -> str:
        try:
            return download()
        except Exception as error:  # The hub's HTTP library, and so its errors, change between releases.
            reason = first_line(error, limit=160)
            if _is_outage(error):
                raise ConnectionError(reason) from None
            raise HubRefusal(reason) from None

    return epath.Path(retried(attempt, f"{model} on the model hub"))


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, huggingface_hub.errors.OfflineModeIsEnabled):  # which is a ConnectionError
        return False
    if (response := getattr(error, "response", None)) is not None:
        return response.status_code in (408, 429) or response.status_code >= 500
    if cause := error.__cause__ or error.__context__:
        return _is_outage(cause)
    # A bad name or certificate is a ValueError. What is neither that nor an OSError is a broken exchange.
    return is_transient(error) or not isinstance(error, ValueError | OSError)
