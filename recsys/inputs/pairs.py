"""Read the (user, item) pairs that `recsys predict` is asked about, without Spark."""

from pathlib import Path

import pyarrow as pa

from recsys import columns
from recsys.config.inputs import InteractionColumns, Interactions
from recsys.errors import InputError
from recsys.inputs.checking import BROKEN_FILE, DAMAGE, NUMBER, ORIGIN, PROBLEM, RowChecker, place
from recsys.inputs.files import format_of
from recsys.inputs.formats import names_in, read_chunks
from recsys.inputs.names import locate


def read_pairs(path: Path) -> pa.Table:
    """Every column as text, in the file's order. The pair's columns are named user and item."""
    pair = [columns.USER, columns.ITEM]
    spec = Interactions(path=path, columns=InteractionColumns(user=pair[0], item=pair[1]))
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a CSV file with the header user,item.")
    names = [name for name in names_in(path, spec) if name]
    if not names:
        raise InputError(f"{path} is empty. It needs the header user,item and a row per pair.")
    keys = {position: str(key) for key, position in locate(pair, names, path).items()}
    carried = {f"column_{at}": name for at, name in enumerate(names) if at not in keys}
    checker = RowChecker(spec, carried=carried)
    origin = f"{path}, {'row' if format_of(path, spec) == 'parquet' else 'line'}"
    batches = checker.check(read_chunks(path, spec, checker.wanted), origin)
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
