"""Read the (user, item) pairs that `recsys predict` is asked about, and their times."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.inputs import Input, InteractionColumns, Interactions
from recsys.config.job import Config
from recsys.errors import InputError
from recsys.ingest.checking import BROKEN_FILE, DAMAGE, NUMBER, ORIGIN, PROBLEM, RowChecker, place
from recsys.ingest.chunks import shown
from recsys.ingest.delimited import read_delimited
from recsys.ingest.layout import column_names, find_layout
from recsys.ingest.names import locate, matches
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError, as_text

_FIX = "It must be a CSV file with the header user,item."


def read_pairs(path: Path, like: Input | None = None) -> pa.Table:
    """Every column as text, in the file's order. The pair's columns are named user and item.

    Formulas are read as in the input that the ids are `like`.
    """
    pair = [columns.USER, columns.ITEM]
    mapped = InteractionColumns(user=pair[0], item=pair[1])
    spec = Interactions(
        path=path, columns=mapped, quote='"', formulas=like.formulas if like else None
    )
    layout = find_layout(path, spec, pair, _FIX)
    if layout is None:
        raise InputError(f"{path} is empty. {_FIX}")
    names = [name for name in column_names(layout) if name]
    keys = {position: str(key) for key, position in locate(pair, names, path).items()}
    carried = {f"column_{at}": name for at, name in enumerate(names) if at not in keys}
    checker = RowChecker(spec, carried=carried)
    batches = checker.check(read_delimited(path, spec, layout, checker.wanted), f"{path}, line")
    table = pa.Table.from_batches(batches, checker.schema)
    bad = table.filter(table[PROBLEM].is_valid()).sort_by(NUMBER)
    for row in bad.slice(0, 1).to_pylist():
        at = "" if row[DAMAGE] == BROKEN_FILE else f"{place(row[ORIGIN], row[NUMBER])}: "
        raise InputError(at + row[PROBLEM])
    if not len(table):
        raise InputError(f"{path} has no rows under its header.")
    return pa.table(
        {
            keys.get(at, name): table[keys.get(at, f"column_{at}")].fill_null("")
            for at, name in enumerate(names)
        }
    )


def times_of(pairs: pa.Table, config: Config, origin: object) -> pa.Array | None:
    """The `time` column in microseconds since 1970, null where empty; None if there is no use.

    It is read as the interactions' times are, but may lie in the future.
    """
    if not config.timed or not matches(columns.TIME, pairs.column_names):
        return None
    position = locate([columns.TIME], pairs.column_names, origin)[columns.TIME]
    cells, time_format = pairs[position].combine_chunks(), config.inputs.interactions.time_format
    try:
        times = TimeParser(time_format, config.timezone).parse(cells)
        if time_format and pc.any(times.problems.is_valid()).as_py():
            # The pairs need not come from the system that writes the interactions.
            usual = TimeParser(None, config.timezone).parse(cells)
            times = times if pc.any(usual.problems.is_valid()).as_py() else usual
    except AmbiguousError as error:
        raise InputError(f"{origin}: time {shown(error.value)} {error.problem}") from None
    for row in pc.indices_nonzero(times.problems.is_valid()).to_pylist()[:1]:
        value = shown(as_text(cells)[row].as_py())
        raise InputError(f"{origin}, pair {row + 1}: time {value} {times.problems[row]}")
    return times.values
