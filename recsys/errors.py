"""Failures that end a command with one plain message and an exit code of their own."""


class CrossloopError(Exception):
    exit_code = 1


class ConfigError(CrossloopError):
    """The message names the key to change."""

    exit_code = 2


class InputError(CrossloopError):
    """The message names the file, and the column, row or value."""

    exit_code = 2


class TrainingError(CrossloopError):
    """Training diverged or produced values that are not finite."""


class RefusedError(CrossloopError):
    """The run finished but was not fit to publish."""

    exit_code = 3
