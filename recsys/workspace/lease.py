"""One holder at a time, on a file system that has no locks.

Each claimant writes a file of its own and then lists the others. Of two that overlap, the later
always sees the earlier, so both can lose but never both win. Ages are differences between the
store's own timestamps, so the machines' clocks do not matter.

That file, the claim, is never written again, so one that was taken away cannot come back. A holder
writes a heartbeat and then looks for its claim; a successor deletes the claim and then looks at the
heartbeat. So either the holder sees that it has lost, or the successor sees that it is alive.
"""

import random
import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from recsys.errors import BusyError
from recsys.storage import Place, remove_file

LEASE_SECONDS = 300
RENEWALS = 10
ATTEMPTS = 3
HEARTBEAT = ".heartbeat"


class Lease:
    """Renewed in the background while it is held. A dead holder's lease lapses."""

    def __init__(self, folder: Place, busy: str) -> None:
        self._file, self._busy = folder / secrets.token_hex(8), busy
        self._heartbeat, self._lost = self._file.with_suffix(HEARTBEAT), False
        self._released, self._beating = threading.Event(), threading.Lock()
        self._renewer = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        for attempt in range(ATTEMPTS):
            time.sleep(random.uniform(0, attempt))
            self._file.write_bytes(b"held")
            if not self._has_rivals():
                self._renewer.start()
                return self
            remove_file(self._file)
        raise BusyError(f"{self._busy} A killed one frees it within {LEASE_SECONDS} seconds.")

    def __exit__(self, *failure: object) -> None:
        self._released.set()
        self._renewer.join()
        remove_file(self._file)
        remove_file(self._heartbeat)

    def confirm(self) -> None:
        """Renew the lease, unless it lapsed and another has taken over."""
        with self._beating:  # HDFS allows a file one writer
            if not self._lost and self._file.exists():
                self._heartbeat.write_bytes(b"alive")
                if self._file.exists():
                    return
            self._lost = True
        raise BusyError(f"This run stalled and lost its lease. {self._busy}")

    def _has_rivals(self) -> bool:
        if (now := _written_at(self._file)) is None:
            return True
        claims = {self._file.with_name(each.stem) for each in self._file.parent.iterdir()}
        return not all(_take_away(claim, now) for claim in claims if claim.name != self._file.name)

    def _renew(self) -> None:
        while not self._released.wait(LEASE_SECONDS / RENEWALS):
            with suppress(Exception):  # whatever the store's client raises; the next try may work
                self.confirm()


def _take_away(claim: Place, now: float) -> bool:
    """Whether it had lapsed, and its holder can no longer pass `confirm`."""
    heartbeat = claim.with_suffix(HEARTBEAT)

    def is_fresh(file: Place) -> bool:
        written = _written_at(file)
        return written is not None and now - written <= LEASE_SECONDS

    if is_fresh(claim) or is_fresh(heartbeat):
        return False
    remove_file(claim)
    if is_fresh(heartbeat):
        return False
    remove_file(heartbeat)
    return True


def _written_at(file: Place) -> float | None:
    try:
        return file.stat().st_mtime
    except FileNotFoundError:
        return None
