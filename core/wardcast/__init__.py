"""Clinical risk scores that show how far equally good models disagree.

The public interface is the `wardcast` command and the HTTP API. Modules of this package are internal.
"""

__version__ = "0.1.0"
