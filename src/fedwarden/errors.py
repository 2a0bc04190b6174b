"""The error that users are meant to read."""


class FedwardenError(Exception):
    """A failure whose message names its cause. The command line shows it without a traceback."""
