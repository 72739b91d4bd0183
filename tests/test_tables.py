import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpccpm.errors import HpccpmWarning, InputError
from hpccpm.tables import read_table, write_table

CLEAN = "id,age,group\ns1,21.5,a\ns2,30.25,b\ns3,,a\n"
EXPECTED = pd.DataFrame({"id": ["s1", "s2", "s3"], "age": [21.5, 30.25, np.nan], "group": ["a", "b", "a"]})


def read(tmp_path, text, /, **keywords):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, **keywords)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("21.5", '"21,5"').replace("30.25", '"30,25"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "Ages, by group\n\n" + CLEAN,
        "Ages,,\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        *(CLEAN.replace("s3,,", f"s3,{code},") for code in (" ", "n/a", "NA", "-999", "-9999.0", "#N/A")),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    pd.testing.assert_frame_equal(read(tmp_path, text), EXPECTED, check_dtype=False)


def test_excel_reads_like_csv(tmp_path):
    EXPECTED.to_excel(tmp_path / "table.xlsx", index=False, startrow=2)
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.xlsx"), EXPECTED, check_dtype=False)


def test_a_stray_word_is_reported_and_the_column_stays_numbers(tmp_path):
    with pytest.warns(HpccpmWarning, match=r"'age'.*'refused' \(row 4\)"):
        table = read(tmp_path, CLEAN.replace("s3,,", "s3,refused,"))
    np.testing.assert_array_equal(table["age"], EXPECTED["age"])


def test_ranges_and_named_text_columns_stay_text(tmp_path):
    table = read(tmp_path, "id,Age\n007,26-30\n008,36+\n", text=["id"])
    assert table.values.tolist() == [["007", "26-30"], ["008", "36+"]]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('id,x,y\na,"1,234",0.5\nb,999,1.5\n', [1234, 999]),
        ("id;x\na;1,234\nb;2,5\n", [1.234, 2.5]),
        ("id;x\na;1.234,5\nb;2,5\n", [1234.5, 2.5]),
        ("id;x\na;1.234\nb;2.345\n", [1.234, 2.345]),
    ],
)
def test_the_rest_of_the_table_settles_what_a_comma_means(tmp_path, text, values):
    assert read(tmp_path, text)["x"].tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,x\na,"1,234"\nb,999\n', "row 2: '1,234' may have a decimal mark"),
        ("id;x;y\na;1.234;0,5\nb;999;1,5\n", "row 2: '1.234' may have a decimal mark"),
        ("id,age,sex\na,1,F\nb,2,M\nc,3", "line 4: found 2 fields"),
        ("id,age,sex\na,1,5,F\nb,2,M\nc,3,M\n", "line 2: found 4 fields"),
        ("id,age,age\na,1,2\n", "repeats age"),
        ("id,age\n", "no rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(st.lists(st.floats(-900, 1e12), min_size=1, max_size=5))
def test_numbers_survive_writing_and_reading(tmp_path, values):
    write_table(pd.DataFrame({"name": "n", "value": values}), tmp_path / "out.tsv")
    assert read_table(tmp_path / "out.tsv")["value"].tolist() == values


def test_written_text_cannot_run_in_a_spreadsheet(tmp_path):
    write_table(pd.DataFrame({"=head": ["=1+1", "@x", "-3", "ok"], "n": [-1, 2, 3, 4]}), tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text() == "'=head\tn\n'=1+1\t-1\n'@x\t2\n-3\t3\nok\t4\n"
