import bz2
import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.config.inputs import Items
from recsys.errors import InputError
from recsys.ingest.chunks import CHUNK_BYTES, MAX_TEXT_LENGTH
from tests.ingest.reading_files import PAIR, read, written

RATED = PAIR | {"rating": "rating"}
POSITIONS = {"user": 0, "item": 1, "rating": 2}
CLEAN = "user,item,rating\n007,é,3.5\nNA,1205640308657491975,4\n"
ROWS = [("007", "é", 3.5), ("NA", "1205640308657491975", 4.0)]
SEPARATORS = [",", ";", "\t", "|", "::", " ", "   ", " , "]


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in SEPARATORS),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace("user,item,rating", ' USER ,"Item", Rating'),
        "Every user item rating\nExported,2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("3.5", '"3,5"'),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\nNA", "\nuser,item,rating\nNA"),
        CLEAN.replace("\nNA", '\n\ufeff"User",Item ,RATING\nNA'),
        CLEAN.replace("\n007", "\n----,----,--\n007"),
        CLEAN.replace("user,item,rating", 'user,item,"Rating\n"'),
    ],
)
def test_ordinary_files_give_the_clean_rows(tmp_path, text):
    assert read(written(tmp_path / "a.csv", text), RATED) == ROWS


@pytest.mark.parametrize("separator", SEPARATORS)
def test_a_file_without_a_header_goes_by_position(tmp_path, separator):
    text = CLEAN.split("\n", 1)[1].replace(",", separator)
    assert read(written(tmp_path / "a.dat", text), POSITIONS) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0), {}),
        ("a.csv.bz2", bz2.compress(CLEAN.encode()), {}),
        ("a.csv", CLEAN.encode("latin-1"), {"encoding": "latin-1"}),
        ("a.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", CLEAN.replace(",", "~"), {"separator": "~"}),
        ("a.json", CLEAN, {"format": "csv"}),
    ],
    ids=["gzip", "bzip2", "latin-1", "utf-16", "separator", "format"],
)
def test_compression_and_settings(tmp_path, name, content, settings):
    assert read(written(tmp_path / name, content), RATED, **settings) == ROWS


@pytest.mark.parametrize(
    ("cell", "settings", "title"),
    [
        ('"a, ""b""\r\nc\\"', {}, 'a, "b"\nc\\'),
        ('a 12" disc', {}, 'a 12" disc'),
        ('"Cats" on stage', {"quote": "none"}, '"Cats" on stage'),
        (r'"a \"b\""', {"escape": "\\"}, 'a "b"'),
    ],
)
def test_quotes(tmp_path, cell, settings, title):
    file = written(tmp_path / "a.csv", f"item,title\n1,{cell}\n")
    assert read(file, {"item": "item", "title": "title"}, Items, **settings) == [("1", title)]


PLAYS = [
    ["user", "item", "day", "title"],
    ["ann", "s1", "2024-01-02", '"Blue'],
    ["bob", "s2", "2024-01-03", "Green"],
    ["cat", "s3", "2024-01-04", 'Red 7"'],
]


def delimited(rows, separator, ending="\n"):
    return "".join(separator.join(row) + ending for row in rows)


@pytest.mark.parametrize("separator", ["\t", ",", ";", "|", ", ", " "])
@pytest.mark.parametrize("rows", [PLAYS, PLAYS[:2] + PLAYS[3:], [row[::-1] for row in PLAYS]])
def test_quotes_round_whole_rows_take_the_setting(tmp_path, separator, rows):
    rows = [[cell.replace("Red ", "") for cell in row] for row in rows]
    file = written(tmp_path / "a.txt", delimited(rows, separator, "\r\n"))
    with pytest.raises(InputError, match=r"line 2: title .*whole rows.*`quote: none`"):
        read(file)
    assert len(read(file, quote="none")) == len(rows) - 1
    assert len(read(file, quote='"')) == 1


@pytest.mark.parametrize(
    "rows",
    [
        [*PLAYS[:3], ["cut off"], [], *PLAYS[3:]],
        [*PLAYS[:3], ["cat", 's3"', "2024-01-04", "Red"]],
        [PLAYS[0], ["dan", "s4", "2024-01-01", '"Two\nlines, really"'], *PLAYS[1:]],
    ],
    ids=["a short row between", "closed in another column", "after a quoted value"],
)
def test_rows_between_quotes_are_found_in_untidy_files(tmp_path, rows):
    with pytest.raises(InputError, match="whole rows"):
        read(written(tmp_path / "a.csv", delimited(rows, ",")))


@pytest.mark.parametrize(
    ("separator", "text"),
    [
        (",", "12 High St\nSpringfield, IL"),
        (",", "12 High St\nSpringfield,IL"),
        (",", "4 rue Haute\n75001, Paris"),
        (",", "Good\n\nlight, cheap\nred, blue"),
        (",", "Dear all\n1 mug,\n2,000 sold"),
        (",", "Oak table\nSize 120,5 cm"),
        (",", "Cotton shirt\nSizes: 38,40"),
        (",", "Sizes, in cm\n1,2,3\n4,5,6"),
        ("\t", "Steps\n\tmix\nbake\nserve"),
    ],
)
def test_a_quoted_value_may_hold_line_breaks_and_separators(tmp_path, separator, text):
    rows = [["item", "text"], ["1", f'"{text}"'], ["2", "plain"]]
    file = written(tmp_path / "a.csv", delimited(rows, separator))
    assert read(file, {"item": "item", "text": "text"}, Items) == [("1", text), ("2", "plain")]


@pytest.mark.parametrize(
    ("cell", "text"), [('="007"', '="007"'), ('"=""007"""', '="007"'), ('=T("007")', '=T("007")')]
)
def test_an_id_in_a_formula_takes_the_setting(tmp_path, cell, text):
    file = written(tmp_path / "a.csv", f"user,item\n=1+1,#1\nb,{cell}\n")
    with pytest.raises(InputError, match=r"line 3: item .*`formulas: values`.*`formulas: text`"):
        read(file)
    assert read(file, formulas="values") == [("=1+1", "#1"), ("b", "007")]
    assert read(file, formulas="text") == [("=1+1", "#1"), ("b", text)]


@pytest.mark.parametrize("cell", ['=""', "#N/A", "#REF!"])
def test_a_formula_without_a_value_is_no_shared_id(tmp_path, cell):
    file = written(tmp_path / "a.csv", f"user,item\na,{cell}\n")
    with pytest.raises(InputError, match="`formulas: values`"):
        read(file)
    with pytest.raises(InputError, match=r"line 2: item .* is missing"):
        read(file, formulas="values")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "a,b\n", "line 4: the row has 2 cells, not 3"),
        (CLEAN + "a,b,3,5\n", "line 4: the row has 4 cells, not 3"),
        (CLEAN + "a,b,3,\n", "line 4: the row has 4 cells, not 3"),
        (CLEAN + 'a,"b,3\nc,d,4\n', "line 4: a quote is not closed"),
        (CLEAN + 'a,"b,3\nc,"d",4\n', "line 4: a quote is not closed"),
        (CLEAN + 'a,"b,3\nc,d",4\n', "line 4: item .* holds a line break"),
        (CLEAN + " ,b,3\n", "line 4: user .* is missing"),
        (CLEAN + "a,b,\n", "line 4: rating .* is missing"),
        (CLEAN + "a,b,NaN\n", "line 4: rating 'NaN' .* not a finite number"),
        (CLEAN + "a,1.20564E+18,3\n", "line 4: item .* spreadsheet rounded"),
        (CLEAN.encode() + b"a,b,3\n" * 5000 + b"a,\xe9,3\n", "line 5004: byte 0xe9 .*`encoding`"),
        (CLEAN.replace("rating", "ratings"), "no column 'rating'.* Did you mean 'ratings'"),
        (CLEAN.replace("item,", "item,item,"), "2 columns named 'item'"),
        ("1,2,3\n", "no column 'user'.* positions from 0"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_broken_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "a.csv", content), RATED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item\na,b\n", "starts with a header"),
        ("1\n2\n", "no column at position 1"),
        ("1,Up,Comedy|Drama\n2,Heat,Crime|Drama\n", r"by '\|' or by ','. Set `separator`"),
        ("Export\n1,2\n3,4\n", "line 1: the row has 1 cell, .*`skip_lines`"),
    ],
)
def test_doubts_about_a_file_without_a_header_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "a.csv", text), {"user": 0, "item": 1})


def test_lines_are_counted_through_titles_quoted_breaks_and_chunks(tmp_path):
    rows = f"a,b,{'c' * (CHUNK_BYTES // 1000)}\n" * 1500
    text = 'skipped\ntitle\nuser,item,note\na,b,"x\ny"\n' + rows + ",b,c\n"
    with pytest.raises(InputError, match="line 1506: user"):
        read(written(tmp_path / "a.csv", text), skip_lines=1)


def test_a_cut_off_gzip_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read(written(tmp_path / "a.csv.gz", gzip.compress(CLEAN.encode())[:-10]))


@pytest.mark.parametrize("excess", [1, 2 * MAX_TEXT_LENGTH, 16 * MAX_TEXT_LENGTH])
def test_text_is_read_up_to_the_limit_and_refused_past_it(tmp_path, excess):
    columns, longest = {"item": "item", "text": "text"}, "x" * MAX_TEXT_LENGTH
    file = written(tmp_path / "a.csv", f"item,text\n1,{longest}")
    assert read(file, columns, Items) == [("1", longest)]
    with pytest.raises(InputError, match=r"line 2: .*over the limit"):
        read(written(file, f"item,text\n1,{longest}{'x' * excess}"), columns, Items)


ids = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1).map(str.strip).filter(len)


@given(st.lists(st.tuples(ids, ids), min_size=1), st.sampled_from(",;\t|"))
def test_ids_come_back_exactly(tmp_path_factory, pairs, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("user", "item"), *pairs])
    assert read(written(tmp_path_factory.getbasetemp() / "ids.csv", text.getvalue())) == pairs
