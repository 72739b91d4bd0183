import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hpccpm import InputError
from hpccpm.ingestion.text import read_numbers
from tests.ingestion.samples import LABELS, series, table, write

VALUES = series(0, frames=8)
CLEAN = table(VALUES, LABELS, separator=",")
BARE = table(VALUES, separator=",")
SAVED = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned": lambda text: "  " + text.replace(",", "   ").replace("\n", " \n  "),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda text: text.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": lambda text: text.replace(",", " ").replace(".", ","),
    "quoted decimal commas": lambda text: (
        '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1].replace(".", ",")
    ),
    "mark and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "stray spaces": lambda text: text.replace(",", " , "),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,,\n"),
    "title": lambda text: "Subject 12, resting state\n\n" + text,
    "padded title": lambda text: "Time series,,,,,\n" + text,
    "comment": lambda text: "# 8 frames\n" + text,
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("how", SAVED)
def test_numbers_read_the_same_however_they_were_saved(tmp_path, how, labelled):
    found = read_numbers(write(tmp_path / "a.csv", SAVED[how](CLEAN if labelled else BARE)))
    np.testing.assert_allclose(found.values, VALUES, rtol=1e-15)
    assert found.columns == (LABELS if labelled else None)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("columns", [None, LABELS, [2001, 2002, 2101, 2102, 2201, 2202]])
def test_pandas_numbering_is_not_taken_for_data(tmp_path, header, index, columns):
    pd.DataFrame(VALUES, columns=columns).to_csv(tmp_path / "a.csv", header=header, index=index)
    np.testing.assert_allclose(read_numbers(tmp_path / "a.csv").values, VALUES, rtol=1e-15)


def test_r_tables_and_time_columns_are_read(tmp_path):
    from_r = (
        " ".join(f'"{label}"' for label in LABELS)
        + "\n"
        + table(VALUES, None, [f'"{n}"' for n in range(1, 9)], " ")
    )
    timed = table(np.c_[np.arange(8) * 0.72, VALUES], ["Time (s)", *LABELS])
    for text in from_r, timed:
        found = read_numbers(write(tmp_path / "a.txt", text))
        np.testing.assert_allclose(found.values, VALUES, rtol=1e-15)
        assert found.columns == LABELS


@given(
    arrays(float, (3, 3), elements=st.floats(width=32)),
    st.sampled_from(["%.18e", "%.6f", "%+.10E", "%30.25f"]),
    st.sampled_from([" ", "\t", ",", ";"]),
)
def test_the_parser_agrees_with_numpy(tmp_path, values, form, separator):
    np.savetxt(tmp_path / "a.txt", values, form, separator)
    expected = np.loadtxt(tmp_path / "a.txt", delimiter=separator.strip() or None)
    np.testing.assert_allclose(read_numbers(tmp_path / "a.txt").values, expected, rtol=1e-15)


@given(st.text('0123456789.,;e-+\t \n"na/', max_size=40))
def test_any_text_gives_numbers_or_a_message(tmp_path, text):
    try:
        assert read_numbers(write(tmp_path / "a.txt", BARE + text)).values.shape[1] == 6
    except InputError as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN[:-45], "line 9 has 4 values, but the first row has 6"),
        (CLEAN + "1,2,3,4,5,6,7\n", "line 10 has 7 values"),
        (CLEAN + "1,2,oops,4,5,6\n", "line 10: 'oops' is not a number"),
        ("1.5,2.5,oops,4.5,5.5,6.5\n" + BARE, "line 1: 'oops' is not a number"),
        ("oops,2.5,3.5,4.5,5.5,6.5\n" + BARE, "'oops', which is not a number"),
        (CLEAN.replace(BARE[: BARE.index(",")], "#DIV/0!"), "'#DIV/0!', which is not a number"),
        ("1.5,2.5\n" + BARE, "line 2 has 6 values, but the first row has 2"),
        ("a,b,c,d,e\n" + BARE, "header has 5 labels"),
        ("1.5;2.5\n3,5;4,5\n", "line 2: numbers have both"),
        ("\n \n", "empty"),
        ("just words\n", "no row of numbers"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_numbers(write(tmp_path / "a.csv", text))
