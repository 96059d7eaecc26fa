"""Text tables as people save them: the clean file's result, or a message with the cause."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukm import KMeans, open_dataset

CLEAN = "id,city,age,spend\n007,Zoë,31,1200.5\n008,Rome,45,-20\n009,Bern,27,0.25\n"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Opens text as a file. Blocks and samples are tiny, so a short file has many."""
    monkeypatch.setattr("gpukm.io.tables.text.BLOCK_BYTES", 2000)
    monkeypatch.setattr("gpukm.io.tables.delimited.HEAD_BYTES", 1000)
    monkeypatch.setattr("gpukm.io.tables.text_reader.SAMPLED_ROWS", 50)

    def opened(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_dataset(tmp_path / "t.csv", **options)

    return opened


def lines(header, row, count=600):
    return "\n".join([header, *map(row, range(count))]) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", ").replace("Rome", '"Rome, IT"'),
        CLEAN.replace(",", "|").replace("\n", "|\n"),
        CLEAN.replace("id,", ","),
        CLEAN.replace("id,", ""),
        CLEAN.replace("Rome", "a|b;c").replace("Bern", '5" disk'),
        CLEAN.replace("Rome", '"Rome'),
        CLEAN.replace("Rome", '"Rome').replace("Bern", '"Bern'),
        CLEAN.replace("1200.5", '"$1,200.50"').replace("-20", "($20)").replace("0.25", "$0.25"),
        CLEAN.replace("008", "id,city,age,spend\n# a note\n,,,\n\n008") + " \n,,,\n",
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").strip(),
        CLEAN.replace(",", ";").replace("1200.5", "1.200,5").replace("0.25", "0,25"),
        CLEAN.replace(",", "\t").replace("1200.5", "1\u00a0200,5").replace("0.25", ",25"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Customers, by city\n\n" + CLEAN,
        "Report,,,\nRows,3,,\n,,,\n" + CLEAN,
        "who,,what,\n" + CLEAN,
        "# exported\n# " + CLEAN,
        CLEAN.replace("007,Zoë,31", '"007","Oslo,\nNorway"," 31 "').replace("-20", "-2e1"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(skipped|not clustering)")
def test_a_table_as_people_save_it(table, text):
    dataset = table(text)
    assert dataset.column_names == ["age", "spend"]
    assert dataset.load().tolist() == [[31, 1200.5], [45, -20], [27, 0.25]]
    assert dataset.ids().tolist() == ["007", "008", "009"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n", r"missing value.* line 3, column 'b'"),
        ('title\n\nt,a,b\n"x\ny",1,2\n\nz,3,N/A\n', r"missing value.* line 7, column 'b'"),
        ("a,b\n1,2\n3,4\n5,six\n", r"'six'.* line 4, column 'b'"),
        ("a,b\n1,2\n3,4\n5,inf\n", r"'inf'.* line 4, column 'b'"),
        ("a,b\n1,$2\n3,€4\n", r"'€4'.* line 3"),
        ("a,b\n1,2%\n3,0.4\n", r"'0.4'.* line 3"),
        ('a,b\n1,"1,200"\n3,"2,400"\n', "decimal or thousands"),
        ("a;b\n1;1.200\n3;2\n", r"'1.200' \(line 2.*decimal or thousands"),
        ("a\tb\n1\t1.234\n3\t987\n", "decimal or thousands"),
        ("a;b\n1;1.25\n3;2,5\n4;3,5\n", r"'1.25'.* line 2"),
        (lines("a;b", lambda i: f"{i % 7};{2 * i:,}".replace(",", ".")), r"'1.000' \(line 502"),
        (lines("a,b", lambda i: "1,2,3" if i == 555 else "1,2"), "line 557 has 3 cell"),
        (lines("a,b,c", lambda i: "1,2" if i == 555 else "1,2,3"), "line 557 has 2 cell"),
        (lines("a,t", lambda i: {99: '1,"x', 555: '1,y"'}.get(i, "1,z")), "quote in line 101"),
        (lines("a,t", lambda i: {99: '1,"x, y', 555: '1,y"'}.get(i, "1,z")), "quote in line 101"),
        ("10,20,30\n5,7,8\n6,8,1\n", "names or values"),
        ("a,b\n1,5\n7,2\n3,9\n11,16\n", "ends with totals"),
        ("country,2019,2020\nChad,1,2\nPeru,3,4\n", "names or values"),
        ("400,410,420,430\n5,3,9,1\n2,8,1,7\n", "names or values"),
        ("0,1\n1,0\n1,1\n", "names or values"),
        ("id,a\nx,1\ny,2\nTotal,3\n", "ends with totals, in line 4"),
        ("k,a,b\nx,1,5\ny,3,8\nAll,2,6.5\n", "ends with totals"),
        ("k,a\nx,1\ny,2\nz,6\nSum,9\nMean,3\n", "ends with totals"),
        (lines("k,a,b", lambda i: "x,1,2") + ",600,1200\n", "ends with totals, in line 602"),
        (lines("k,a,b\nWorld,600,1200", lambda i: "x,1,2"), "starts with totals, in line 2"),
        ("price\n1,5\n2,25\n", "decimal marks"),
        ("a,a\n1,2\n", "more than once"),
        ("name,city\nAda,Oslo\n", "holds numbers"),
        ('""\n', "empty"),
        ("a,b\n", "empty"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_table_is_refused_with_the_cause(table, text, message):
    with pytest.raises(ValueError, match=f"t.csv.*{message}"):
        table(text).load()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("c;2019;2020\nChad;1,200;2\n", {"header": True, "decimal": ","}, [[1.2, 2]]),
        ("c;2019;2020\nChad;1,200;2\n", {"columns": ["2020"], "id_column": "C"}, [[2]]),
        ("2019,2020,2021\n5,7,9\n", {}, [[5, 7, 9]]),
        ("1,2,3\n5,7,9\n", {}, [[1, 2, 3], [5, 7, 9]]),
        ("price\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("a;b\n1.200;2,5\n", {}, [[1200, 2.5]]),
        ("a,b\n1.200,50%\n2.125,0\n", {}, [[1.2, 0.5], [2.125, 0]]),
        ('a,t\n1,"x\n2,y"\n', {"quotes": False}, [[1], [2]]),
        ('a,t\n1,"x\n2,y"\n', {"quotes": True}, [[1]]),
        ('a,t\n1,"Hello\nwell, 2 more"\n', {}, [[1]]),
        ("name,a,b\nShell,1,5\nBP,7,2\nTotal,3,9\n", {}, [[1, 5], [7, 2], [3, 9]]),
        ("a,b,note\n1,2,x\n3,4\n5,6,y,,\n", {}, [[1, 2], [3, 4], [5, 6]]),
        ("a,b,t,t\n1,TRUE,x,y\n3,false,x,y\n", {}, [[1, 1], [3, 0]]),
        ("a,b\n1,2\n3,\n5,9\n", {"missing": "median"}, [[1, 2], [3, 5.5], [5, 9]]),
        ("a,b\n1,2\n3,\n5,9\n", {"missing": "drop"}, [[1, 2], [5, 9]]),
        ("a,b\n1,2\n3,\n", {"exclude": "B"}, [[1], [3]]),
    ],
)
def test_what_settles_a_reading(table, text, options, expected):
    assert table(text, **options).load().tolist() == expected


def test_a_late_value_settles_an_early_mark(table):
    text = lines("a;b", lambda i: "1;2,5" if i == 599 else f"1;{1 + i % 9}.000")
    assert table(text).load()[[0, -1], 1].tolist() == [1000, 2.5]
    assert table(lines("a,b", lambda i: f"1,{2 + (i > 500) / 8}")).load()[-1, 1] == 2.125


def test_late_rows_decide_what_a_column_is(table):
    def row(i):
        late = i > 550
        return f"{i % 7},{'5' * late},{'hello' * late},{99_000 - 170 * i:05},{'é' * late}"

    with pytest.warns(UserWarning, match="'area' .a zero-padded code"):
        dataset = table(lines("a,b,note,area,t", row).encode("cp1252"), missing="drop")
    assert dataset.column_names == ["a", "b"] and len(dataset) == 49
    assert dataset.locate(0)[1] == 551


@pytest.mark.parametrize(
    "cell",
    [
        "31.12.2026",
        "12:30",
        "+47 22 33 44 55",
        "555-0100",
        "+4722334455",
        "10.0.0.1",
        "(0; 5]",
        "\0\x1b",
        "x" * 200_000,
    ],
    ids=lambda cell: repr(cell[:9]),
)
def test_an_unused_column_cannot_fail_a_read(table, cell):
    assert table(f"a,other,b\n1,{cell},2\n3,{cell},4\n").load().tolist() == [[1, 2], [3, 4]]


def test_ids_keep_their_letters(table):
    text = "id,x\nZoë Núñez €,1\nЖиль,2\n"
    assert table(text.encode("cp1252", "replace")).ids()[0] == "Zoë Núñez €"
    assert table(text.encode("cp1251", "replace"), encoding="cp1251").ids()[1] == "Жиль"


def test_a_skipped_row_is_reported(table):
    with pytest.warns(UserWarning, match="skipped 1 row"):
        assert table("x,y\n1,2\n,\n3,4\n,\n").shape == (2, 2)


@settings(max_examples=40)
@given(
    st.lists(st.text('ab ,;\t"\né', max_size=30), min_size=1, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_comes_back(table, texts, delimiter, quoting):
    X, file = np.random.default_rng(0).normal(size=(200, 2)), io.StringIO()
    ids = [f"<{texts[row % len(texts)]}>" for row in range(len(X))]
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([["x", "id", "y"], *zip(X[:, 0].tolist(), ids, X[:, 1].tolist(), strict=True)])
    dataset = table(file.getvalue())
    assert_array_equal(dataset.load(), X)
    assert dataset.ids().tolist() == ids


def test_later_files_are_matched_by_name(tmp_path):
    for number, text in enumerate(["a,b\n1,2\n", "name,x,y\n", "id;B;A\n9;4;3\n"]):
        (tmp_path / f"{number}.csv").write_text(text)
    dataset = open_dataset(tmp_path)
    assert dataset.load().tolist() == [[1, 2], [3, 4]] and dataset.id_column is None
    with pytest.raises(ValueError, match=r"takes these 2: \['a', 'b'\]"):
        KMeans(1).fit(dataset).predict(open_dataset(tmp_path / "2.csv"))
    (tmp_path / "3.csv").write_text("a,b,c\n1,2,3\n")
    with pytest.raises(ValueError, match=r"3.csv: it has numbers in \['c'\]"):
        open_dataset(tmp_path)
