"""Failures that end a command with one plain message and an exit code of their own."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


def without_passwords(text: str) -> str:
    """Hide `user:secret@` and `password=secret` in any URI within the text."""
    text = re.sub(r"(://[^/\s:@]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?i)([?&;]\w*(?:password|pwd|secret|token)=)[^&;\s]+", r"\1***", text)


class CrossloopError(Exception):
    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class ConfigError(CrossloopError):
    """The message names the key to change."""

    exit_code = 2


class InputError(CrossloopError):
    """The message names the file, and the column, row or value."""

    exit_code = 2


class TrainingError(CrossloopError):
    """Training diverged or produced values that are not finite."""


class StorageError(CrossloopError):
    """A disk or a store failed, in spite of its client's retries. A later run may succeed."""


class BusyError(CrossloopError):
    """Another process holds the workspace."""


class RefusedError(CrossloopError):
    """The run finished but was not fit to publish."""

    exit_code = 3


def require_format(found: int, readable: int, subject: str) -> None:
    if found > readable:
        raise InputError(
            f"{subject} has format {found}, and this version of Crossloop reads up to format "
            f"{readable}. Upgrade Crossloop."
        )


class Problems:
    """Gathers what is wrong with a config or its inputs, so that one run can name it all."""

    def __init__(self) -> None:
        self.found: list[ConfigError | InputError] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        """A refusal ends the block, and is kept."""
        try:
            yield
        except (ConfigError, InputError) as error:
            self.found.append(error)

    def refuse(self) -> None:
        """One line for each problem, if there is any."""
        if self.found:
            lines = (line for error in self.found for line in str(error).splitlines())
            raise type(self.found[0])("\n".join(dict.fromkeys(lines)))
