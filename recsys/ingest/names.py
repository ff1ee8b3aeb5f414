"""Match the columns that a config names to those that a file has."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

from recsys import columns
from recsys.config.inputs import Column
from recsys.errors import InputError
from recsys.ingest.chunks import shown

_USUAL_NAMES = {
    columns.USER: "user customer member visitor account client reviewer reader listener buyer "
    "shopper subscriber person profile session uid",
    columns.ITEM: "item product movie article book track song video sku asin isbn stockcode bill "
    "content listing business game anime recipe artist course offer post page iid",
    columns.TIME: "time timestamp datetime eventtime eventtimestamp date ts createdat occurredat "
    "unixtime eventdate orderdate invoicedate purchasedate created day",
    columns.RATING: "rating stars overall score",
    columns.EVENT: "event eventtype eventname action interaction interactiontype behavior",
    columns.WEIGHT: "weight quantity qty plays playcount count",
    columns.BASKET: "basket order invoice transaction receipt cart",
}
_ID_ENDINGS: dict[str, tuple[str, ...]] = dict.fromkeys(
    (columns.USER, columns.ITEM), ("id", "", "key", "no")
)
_ID_ENDINGS[columns.BASKET] = ("id", "no", "number", "key", "")


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """A name without its case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_\-\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def matches(name: Column, names: Sequence[str]) -> list[int]:
    exact = [position for position, each in enumerate(names) if each.strip() == name]
    wanted = plain(str(name))
    return exact or [position for position, each in enumerate(names) if plain(each) == wanted]


def locate(wanted: Iterable[Column], names: Sequence[str], origin: object) -> dict[Column, int]:
    """Each column's position. A refusal names all that are missing."""
    positions: dict[Column, int] = {}
    missing, hints = [], ""
    for name in dict.fromkeys(wanted):
        if isinstance(name, int):
            raise InputError(f"{origin} has named columns. Give `columns` by name, not position.")
        found = matches(name, names)
        if len(found) > 1:
            raise InputError(f"{origin} has {len(found)} columns named '{name}'. Rename one.")
        if found:
            positions[name] = found[0]
            continue
        missing.append(f"'{name}'")
        inner = [each for each in names if each.startswith(f"{name}.")]
        for nearest in inner[:1] or get_close_matches(name, [each.strip() for each in names], n=1):
            hints += f" Did you mean {shown(nearest)}?"
    if missing:
        listed = ", ".join(shown(each, 40) for each in names[:30])
        raise InputError(f"{origin} has no column {' or '.join(missing)}; it has {listed}.{hints}")
    return positions


def guess_columns(names: Sequence[str]) -> dict[str, str]:
    """For each key of the interactions, the name that most likely holds it."""
    by_plain_name = {plain(name): name.strip() for name in names}
    guesses = {}
    for key, usual in _USUAL_NAMES.items():
        endings = _ID_ENDINGS.get(key, ("",))
        candidates = (word + ending for word in usual.split() for ending in endings)
        if found := next((name for name in candidates if name in by_plain_name), None):
            guesses[key] = by_plain_name[found]
    return guesses
