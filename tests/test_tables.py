import csv
import gzip
import io
import json
import random

import polars as pl
import pytest

from tokenroof.base.errors import InputError
from tokenroof.base.tables import reader, writer
from tokenroof.base.tables.reader import read_table
from tokenroof.base.tables.writer import check_table_path, write_table

KNOWN = ["model", "input_tokens", "tpot_ms", "engine_version"]
CLEAN = "model,input_tokens,Run ID\nllama,1024,007\nqwen,,1.10\n"
ROWS = [
    {"model": "llama", "input_tokens": "1024", "Run ID": "007"},
    {"model": "qwen", "input_tokens": None, "Run ID": "1.10"},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="points.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, KNOWN)

    return read


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        (CLEAN, [2, 3]),
        (CLEAN.rstrip(), [2, 3]),
        (CLEAN.replace(",", ";"), [2, 3]),
        (CLEAN.replace(",", "\t"), [2, 3]),
        (CLEAN.replace(",", " , "), [2, 3]),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), [2, 3]),
        (CLEAN.replace("\n", "\r"), [2, 3]),
        ("sep=;\n" + CLEAN.replace(",", ";"), [3, 4]),
        ("Model,,\nRuns of May; all engines\n\n" + CLEAN, [5, 6]),
        (CLEAN.replace("\n", "\n\n"), [3, 5]),
        (CLEAN.replace("007\n", "007\n,,\n \n\n") + "\n\n", [2, 6]),
        (CLEAN.replace("\n", ",,\n"), [2, 3]),
        (CLEAN.replace("007", "007,,"), [2, 3]),
        (CLEAN.replace("ID", "ID,,"), [2, 3]),
        (CLEAN.replace("model,input_tokens", "MODEL,Input Tokens"), [2, 3]),
        (CLEAN.replace("input_tokens", "input-tokens"), [2, 3]),
        (CLEAN.replace("1024", '  "1024" ').replace(",,", ',"",'), [2, 3]),
        (gzip.compress(CLEAN.encode(), mtime=0), [2, 3]),
    ],
)
def test_csv_reads_the_same_however_it_was_saved(read, content, lines):
    table = read(content)
    assert table.frame.to_dicts() == ROWS
    assert table.lines.to_list() == lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["José", "ÀÉÎÕÜ", "€2 \u2013 \u201cŒuvre\u201d", "5 µs ±2°"])
def test_text_is_the_same_in_each_encoding_that_excel_saves(read, encoding, name):
    table = read(f"model,{name}\r\nllama,{name}\r\n".encode(encoding))
    assert table.frame.to_dicts() == [{"model": "llama", name: name}]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_table_that_is_written_in_slices_is_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(writer, "_ROWS_PER_WRITE", 2)
    write_table(pl.DataFrame({"model": list("abcde")}), tmp_path / name)
    assert read_table(tmp_path / name, KNOWN).frame["model"].to_list() == list("abcde")


def test_an_unnamed_index_column_and_a_stray_quote_are_kept(read):
    assert read(',model\n0,5" disk\n').frame.to_dicts() == [{"column_1": "0", "model": '5" disk'}]


@pytest.mark.parametrize("seed", range(30))
def test_rows_and_lines_match_what_the_csv_module_wrote(read, seed):
    generator = random.Random(seed)
    separator = generator.choice(",;\t")
    words = ["a", "b,c", "d;e", "f\ng", "h\n\ni", 'say "j"', "é", ""]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(["model", "x", "y"])
    rows, lines = [], []
    for index in range(6):
        file.write(generator.choice(["", "", "", "\n"]))
        lines.append(file.getvalue().count("\n") + 1)
        rows.append((f"m{index}", generator.choice(words) or None, generator.choice(words) or None))
        writer.writerow(rows[-1])
    table = read(file.getvalue())
    assert (table.frame.rows(), table.lines.to_list()) == (rows, lines)


def test_json_lines_keep_their_types_and_lines(read):
    table = read('{"Model": "a", "ids": [1, 2]}\r\n\r\n{"Model": "b", "input tokens": 7}\n', "t.jsonl")
    assert table.frame.to_dicts() == [
        {"model": "a", "ids": [1, 2], "input_tokens": None},
        {"model": "b", "ids": None, "input_tokens": 7},
    ]
    assert table.lines.to_list() == [1, 3]
    assert table.numbers("input_tokens").to_list() == [None, 7.0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (",,\n,,\n", "no known column"),
        ("model,tpot_ms\n", "no rows"),
        ("a,b\n1,2\n", "no known column in 'a, b'.*input_tokens"),
        ("model,x,Model\na,1,b\n", "'model' as columns 1 and 3"),
        ("model,x,x\na,1,b\n", "'x' as columns 2 and 3"),
        ("model,tpot_ms\na,1\nb,1,5\n", "line 3: the header has 2 cells and this row 3"),
        ("model,tpot_ms,\na,1,5\n", "line 2: the header has 2 cells and this row 3"),
        ("model,tpot_ms,x\na,1,2\n\nb,1\n", "line 4: the header has 3 cells and this row 2"),
        ('model,x\na,1\nb,"2\nc,3\n', "line 3: a quote is never closed"),
        ('model,x\na,"1\nb,2\nc,"3"\n', "line 2: a quote is never closed"),
        ('model,x\na,"1', "line 2: a quote is never closed"),
        ("a,1\nmodel,tpot_ms\nb,2\n", "line 1: a row stands above"),
        (b"PK\x03\x04sheet", "workbook.*save the table as CSV"),
        (b"model\na\nb\0\n", "line 3 has a NUL byte"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "gzip"),
        (b"PAR1 cut off", "Parquet"),
        ('{"model": "a"}\n{"model": \n', "line 2"),
        ('{"model": "a"}\n3\n', "line 2"),
        ('{"model": "a"}\n{"tpot_ms": NaN}\n', "line 2"),
        ('[{"model": "a"}]', "one whole object per line"),
        ("{}\n", "no known column|one type"),
    ],
)
def test_a_broken_file_gets_one_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_missing_column_is_bad_input(read):
    with pytest.raises(InputError, match="no column tpot_ms"):
        read(CLEAN).numbers("tpot_ms")


def test_limits(read, monkeypatch):
    monkeypatch.setattr(reader, "TABLE_LIMIT_BYTES", 2000)
    monkeypatch.setattr(reader, "TABLE_LIMIT_ROWS", 3)
    parquet = io.BytesIO()
    pl.DataFrame({"model": ["a"] * 4}).write_parquet(parquet)
    assert read("model\na\nb\nc\n").frame.height == 3
    for content in ("x" * 2001, gzip.compress(b"x" * 2001), "model\na\nb\nc\nd\n", parquet.getvalue()):
        with pytest.raises(InputError, match="over the limit"):
            read(content)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.234", "", "-3", "+1E3", ".5"], [1.234, None, -3, 1000, 0.5]),
        (",", ['"1,024"', '"1,234,567.5"'], [1024, 1234567.5]),
        (",", ['"1,024"'], [1024]),
        (",", ['"1,024"', '"0,5"'], [1.024, 0.5]),
        (";", ["1,5", "1,234", "2.048", "1.234,5", "1,5e3"], [1.5, 1.234, 2048, 1234.5, 1500]),
        (";", ["0.125", "1.234"], [0.125, 1.234]),
        (";", ["1 024", "1\u202f024,5", "1'024", "\u22122"], [1024, 1024.5, 1024, -2]),
        ("\t", ["1.234"], [1.234]),
    ],
)
def test_numbers_in_any_locale(read, separator, cells, expected):
    table = read(f"model{separator}tpot_ms\n" + "".join(f"a{separator}{cell}\n" for cell in cells))
    assert table.numbers("tpot_ms").to_list() == expected


def test_another_column_settles_the_decimal_mark_but_a_version_does_not(read):
    table = read("engine_version;input_tokens;tpot_ms\n0.9;1.024;12,5\n")
    assert table.numbers("input_tokens").to_list() == [1024]


@pytest.mark.parametrize(("separator", "cell"), [(";", "1.024"), (";", "1,024"), ("\t", "1,024")])
def test_an_ambiguous_number_is_never_guessed(read, separator, cell):
    table = read(f"model{separator}input_tokens\na{separator}8\nb{separator}{cell}\n")
    assert table.plain_numbers("input_tokens").to_list() == ["8", "1.024 or 1024"]
    with pytest.raises(InputError, match=f"line 3, column input_tokens: '{cell}' could be 1.024 or 1024"):
        table.numbers("input_tokens")


@pytest.mark.parametrize("cell", ["fast", "NaN", "inf", "1e999", "1,2,3", "12 ms", "-", "1 2"])
def test_a_bad_cell_is_named_or_left_for_the_caller(read, cell):
    table = read(f"model;tpot_ms\n\na;2,5\nb;{cell}\n")
    assert table.plain_numbers("tpot_ms").to_list() == ["2.5", cell]
    with pytest.raises(InputError, match=f"line 4, column tpot_ms: '{cell}' is not a finite number"):
        table.numbers("tpot_ms")


@pytest.mark.parametrize("cell", [True, [1, 2], {"mean": 1}])
def test_json_values_that_are_not_numbers(read, cell):
    with pytest.raises(InputError, match="line 1, column tpot_ms"):
        read(json.dumps({"tpot_ms": cell})).numbers("tpot_ms")


RESULTS = pl.DataFrame(
    {
        "model": pl.Series(["=a", "b"], dtype=pl.Categorical),
        "limit": pl.Series(["memory", None], dtype=pl.Enum(["memory", "compute"])),
        "tpot_ms": [-1.5, None],
        "warnings": [["-x", "y"], []],
    }
)


def test_a_csv_neutralises_formulas_in_every_kind_of_text(tmp_path):
    write_table(RESULTS, path := tmp_path / "out.csv")
    assert path.read_text() == "model,limit,tpot_ms,warnings\n'=a,memory,-1.5,'-x | y\nb,,,\n"


@pytest.mark.parametrize("name", ["out.jsonl", "out.ndjson", "OUT.PARQUET"])
def test_typed_formats_come_back_unchanged(tmp_path, name):
    write_table(RESULTS, tmp_path / name)
    assert read_table(tmp_path / name, KNOWN).frame.to_dicts() == RESULTS.to_dicts()


def test_text_stays_text_in_a_spreadsheet_and_comes_back(tmp_path):
    texts = ["=1+1", "+x", "-2+3", "@SUM(A1)", "'=quoted", "-3", "+1.5e3", "'tis", "a=b"]
    frame = pl.DataFrame({"model": texts, "=header": "x", "^.*$": "y"})
    path = tmp_path / "out.csv"
    write_table(frame, path)
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["model", "'=header", "^.*$"]
    assert [row[0] for row in rows] == ["'" + text for text in texts[:5]] + texts[5:]
    assert read_table(path, KNOWN).frame.to_dicts() == frame.to_dicts()


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(frame, file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(pl.DataFrame, "write_csv", fill_the_disk)
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="No space left"):
        write_table(RESULTS, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_bad_output_paths(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name, message in [("a.xlsx", "end it in"), ("no/a.csv", "no folder"), ("folder.csv", "is a folder")]:
        with pytest.raises(InputError, match=message):
            check_table_path(tmp_path / name)


def test_a_real_trace_has_its_published_totals(shared):
    table = read_table(shared / "traces/azure_llm_2023_conv.csv", ["context_tokens"])
    assert (table.frame.height, table.numbers("context_tokens").sum()) == (19_366, 22_361_870)
    table = read_table(shared / "traces/mooncake_conversation.jsonl", ["input_length"])
    assert (table.frame.height, table.numbers("input_length").sum()) == (12_031, 144_793_823)


def test_a_gzip_file_is_refused_by_the_size_that_it_states(read, monkeypatch):
    monkeypatch.setattr(reader, "TABLE_LIMIT_BYTES", 1000)
    packed = bytearray(gzip.compress(CLEAN.encode() * 30))
    packed[10:20] = bytes(10)  # which unpacking would report as damage
    with pytest.raises(InputError, match="unpacks to over the limit"):
        read(bytes(packed))


def test_column_names_that_come_too_late_are_named_as_the_cause(read):
    with pytest.raises(InputError, match="within its first 100 lines"):
        read("a note\n" * 100 + CLEAN)
