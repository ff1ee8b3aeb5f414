"""One holder at a time, on a file system that has no locks.

Each contender writes a file of its own and then lists the others. Of two that overlap, the later
always sees the earlier, so both can lose but never both win. Ages are differences between the
store's own timestamps, so the machines' clocks do not matter.
"""

import random
import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from recsys.errors import BusyError
from recsys.storage import Place

LEASE_SECONDS = 300
RENEWALS = 10
ATTEMPTS = 3


class Lease:
    """Renewed in the background while it is held. A dead holder's lease lapses."""

    def __init__(self, folder: Place, busy: str) -> None:
        self._file, self._busy = folder / secrets.token_hex(8), busy
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        for attempt in range(ATTEMPTS):
            time.sleep(random.uniform(0, attempt))
            self._write()
            if not self._has_rivals():
                self._renewer.start()
                return self
            self._file.unlink(missing_ok=True)
        raise BusyError(f"{self._busy} A killed one frees it within {LEASE_SECONDS} seconds.")

    def __exit__(self, *failure: object) -> None:
        self._released.set()
        self._renewer.join()
        self._file.unlink(missing_ok=True)

    def confirm(self) -> None:
        """Renew the lease, unless it lapsed and another has taken over."""
        if not self._file.exists():
            raise BusyError(f"This run stalled and lost its lease. {self._busy}")
        self._write()

    def _write(self) -> None:
        self._file.write_bytes(b"held")

    def _has_rivals(self) -> bool:
        now, found = self._file.stat().st_mtime, False
        for other in self._file.parent.iterdir():
            with suppress(FileNotFoundError):
                if now - other.stat().st_mtime > LEASE_SECONDS:
                    other.unlink()
                elif other != self._file:
                    found = True
        return found

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / RENEWALS):
            with suppress(Exception):  # whatever the store's client raises; the next try may work
                self.confirm()
