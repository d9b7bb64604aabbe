"""Clinical risk scores that show how far equally good models disagree.

The public interface is the `wardcast` command, the HTTP API, and the names in `__all__`. All modules are internal.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wardcast.client import Client, Event, Prediction, ServiceError

__all__ = ["Client", "Event", "Prediction", "ServiceError", "__version__"]
__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Lazily, so that `wardcast --help` loads neither httpx nor NumPy.
        if name not in __all__:
            raise AttributeError(f"module 'wardcast' has no attribute {name!r}")
        from wardcast import client

        return getattr(client, name)
