"""Read the (user, item) pairs that `recsys predict` is asked about, and their times."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from recsys import columns
from recsys.config.inputs import Input, InteractionColumns, Interactions
from recsys.config.job import Config
from recsys.errors import InputError
from recsys.ingest.checking import RowChecker
from recsys.ingest.chunks import shown
from recsys.ingest.formats import first_names, read_pieces
from recsys.ingest.formats.opening import input_files
from recsys.ingest.names import locate, matches
from recsys.ingest.tally import Tally
from recsys.ingest.times import TimeParser
from recsys.ingest.values import AmbiguousError, as_text


def read_pairs(path: Path, like: Input | None = None) -> pa.Table:
    """Every column as text, in the file's order. The pair's columns are named user and item.

    Formulas are read as in the input that the ids are `like`.
    """
    pair = [columns.USER, columns.ITEM]
    mapped = InteractionColumns(user=pair[0], item=pair[1])
    spec = Interactions(
        path=path, columns=mapped, quote='"', formulas=like.formulas if like else None
    )
    files = input_files(spec)
    names = [name for name in first_names(files, spec) if name]
    keys = {position: str(key) for key, position in locate(pair, names, path).items()}
    carried = {f"column_{at}": (name,) for at, name in enumerate(names) if at not in keys}
    checker, tally = RowChecker(spec, carried=carried), Tally(spec)
    batches = tally.sorted(read_pieces(checker, [(file, None) for file in files]))
    table = pa.Table.from_batches([good for good, _ in batches], checker.schema)
    tally.refuse_bad_rows(fix="")
    tally.refuse_if_empty()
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
