"""Find ids that two inputs, or two nights, spell differently: 7 and 7.0, P3 and p3, 007 and 7."""

from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Ids: TypeAlias = pa.Array | pa.ChunkedArray


def absent(ids: Ids, known: Ids) -> Ids:
    return ids.filter(pc.invert(pc.is_in(ids, value_set=known)))


def respelt(strangers: Ids, known: Ids) -> list[tuple[str, str]]:
    """Each of the `strangers` that is a `known` id in another spelling, with that id."""
    if not len(strangers):
        return []
    twin = pc.index_in(_loose(strangers), value_set=_loose(known))
    pairs = (strangers.filter(twin.is_valid()), known.take(twin.drop_null()))
    return sorted(zip(*(side.to_pylist() for side in pairs), strict=True))


def spelling_matters(ids: Ids) -> bool:
    """Whether some of these differ in their spelling alone, as short random codes do."""
    return pc.count_distinct(_loose(ids)).as_py() < len(ids)


def case_matters(ids: Ids) -> bool:
    return pc.count_distinct(pc.utf8_lower(ids)).as_py() < len(ids)


def look_alike(ids: Ids, others: Ids) -> bool:
    """Whether some have about the same length, and are numbers on both sides or on neither."""

    def forms(texts: Ids, slack: int = 0) -> set[int]:
        signed = pc.multiply(pc.utf8_length(texts), pc.if_else(pc.utf8_is_digit(texts), 1, -1))
        lengths = pc.unique(signed).to_pylist()
        return {length + more for length in lengths for more in range(-slack, slack + 1)}

    return bool(forms(ids, slack=1) & forms(others))


def _loose(ids: Ids) -> Ids:
    bare = pc.utf8_lower(pc.utf8_trim(ids, " \t\u00a0\ufeff\"'"))
    whole = pc.replace_substring_regex(bare, r"\.0+$", "")
    return pc.utf8_ltrim(whole, "0")
