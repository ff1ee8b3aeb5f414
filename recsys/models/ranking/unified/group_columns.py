"""Put the feature groups' columns side by side."""

from collections.abc import Iterable

import numpy as np


class GroupColumns:
    """Each of `parts` is (users, n, columns), and goes to its place in `layout`."""

    def __init__(
        self, parts: Iterable[np.ndarray], layout: Iterable[slice], shape: tuple[int, ...]
    ) -> None:
        self._shape, self._width, self._parts = shape, 0, []
        for part, place in zip(parts, layout, strict=True):
            self._width = place.stop
            if width := place.stop - place.start:
                whole = np.broadcast_to(part, (*shape, width))
                self._parts.append((place, _as_cells(np.ascontiguousarray(whole, np.float32))))

    def joined(self, rows: np.ndarray | None = None) -> np.ndarray:
        """(rows, n, columns) float32, by default of all users. A few rows stay in the cache."""
        n_rows = self._shape[0] if rows is None else len(rows)
        found = np.empty((n_rows, self._shape[1], self._width), np.float32)
        for place, cells in self._parts:
            _as_cells(found[:, :, place])[:] = cells if rows is None else cells[rows]
        return found


def _as_cells(columns: np.ndarray) -> np.ndarray:
    """A pair's columns as one value. NumPy copies a short last axis several times as slowly."""
    return columns.view(f"V{columns.shape[2] * columns.itemsize}")[:, :, 0]
