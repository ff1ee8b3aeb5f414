"""Read the (user, item) pairs that `recsys predict` is asked about, without Spark."""

from pathlib import Path

import pyarrow as pa

from recsys import columns
from recsys.config.inputs import InteractionColumns, Interactions
from recsys.errors import InputError
from recsys.inputs.checking import BROKEN_FILE, DAMAGE, NUMBER, ORIGIN, PROBLEM, RowChecker, place
from recsys.inputs.delimited import read_delimited
from recsys.inputs.layout import column_names, find_layout
from recsys.inputs.names import locate

_FIX = "It must be a CSV file with the header user,item."


def read_pairs(path: Path) -> pa.Table:
    """Every column as text, in the file's order. The pair's columns are named user and item."""
    pair = [columns.USER, columns.ITEM]
    spec = Interactions(path=path, columns=InteractionColumns(user=pair[0], item=pair[1]))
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
