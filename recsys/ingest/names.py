"""Match the columns that a config names to those that a file has."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import lru_cache

from recsys.config.inputs import Column
from recsys.errors import InputError
from recsys.ingest.chunks import shown

_USUAL_NAME = re.compile(
    "(user|customer|member|visitor|account|client|reviewer|reader|listener|buyer|shopper|subscriber"
    "|person|profile|session|uid|item|product|movie|article|book|track|song|video|sku|asin|isbn"
    "|stockcode|bill|content|listing|business|game|anime|recipe|artist|course|offer|post|page|iid"
    "|basket|order|invoice|transaction|receipt|cart)(id|key|no|number)?"
    "|(event|order|invoice|purchase|unix|date)?(time|timestamp|date)|ts|created(at)?|occurredat|day"
    "|rating|stars|overall|score|(event|interaction)(type|name)?|action|behavior"
    "|weight|quantity|qty|plays|(play)?count"
)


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


def are_usual_names(cells: Sequence[str]) -> bool:
    """Whether two of the cells are what columns of interactions are commonly called."""
    return len({plain(cell) for cell in cells if _USUAL_NAME.fullmatch(plain(cell))}) > 1
