"""Every row of a file is read as it was meant, or the user is told."""

import csv
import datetime

import numpy as np
import pandas as pd
import pytest

from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.tables import read_chunks, read_table

pytestmark = pytest.mark.filterwarnings("ignore:some quoted cells")

PIECES = [*"\"',;\t|#\\ \n\r", "\r\n", "\n \n", "a", "Zoë", "日本", "عربى", "NA", "12", "=", "'s-"]


@pytest.fixture
def read(tmp_path):
    def read(contents, **options):
        (tmp_path / "t.csv").write_bytes(contents.encode())
        return read_table(str(tmp_path / "t.csv"), ReadOptions(**options), lambda name: False)

    return read


def random_table(rng):
    n_rows = int(rng.choice([1, 3, 40, 300]))
    pieces = rng.choice(PIECES, rng.integers(2, len(PIECES)))

    def text():
        odd = rng.random(n_rows) < rng.choice([0.01, 0.3, 1])
        cells = ["".join(rng.choice(pieces, rng.integers(1, 6))) for _ in range(n_rows)]
        return np.where(odd, cells, "plain").tolist()

    columns = {f"text {k}": text() for k in range(rng.integers(1, 4))}
    columns["count"] = rng.integers(-50, 5000, n_rows).tolist()
    columns["size"] = (rng.normal(size=n_rows) * 10.0 ** rng.integers(-8, 9)).tolist()
    return pd.DataFrame(columns)[rng.permutation(list(columns))]


def write_with_csv(table, path, rng):
    style = {
        "delimiter": rng.choice([*",;\t|"]),
        "quoting": int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])),
    }
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **style).writerows([table.columns, *table.itertuples(index=False)])


def write_with_pandas(table, path, rng):
    # Before Python 3.13, a lone carriage return is quoted only if lines end with one.
    has_return = table.filter(like="text").sum().str.contains("\r").any()
    ending = "\r\n" if has_return else rng.choice(["\n", "\r\n"])
    table.to_csv(path, index=False, sep=rng.choice([*",;\t"]), lineterminator=ending)


WRITERS = {
    "csv.csv": write_with_csv,
    "pandas.csv.gz": write_with_pandas,
    "table.parquet": lambda table, path, _: table.to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_random_valid_tables_come_back_whole_or_are_refused_with_the_cause(tmp_path, name):
    refusals, path = [], tmp_path / name
    for seed in range(60):
        rng = np.random.default_rng(seed)
        WRITERS[name](table := random_table(rng), path, rng)
        try:
            chunks = read_chunks(str(path), ReadOptions(), lambda name: "text" in name, 128)
            found = pd.concat(chunks, ignore_index=True)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert found.to_dict("list") == table.to_dict("list"), seed
    assert len(refusals) <= 3
    assert all("quote" in message for message in refusals)


def towns(n_rows, **odd):
    names = [odd.get(f"row{k}", "Oslo") for k in range(n_rows)]
    return "town,x\n" + "".join(f"{name},{k}\n" for k, name in enumerate(names))


@pytest.mark.parametrize(
    ("first", "last"), [("'s-Hertogenbosch", "Cefalu'"), ('5" pipe', '7"'), ("#1", "a\\")]
)
def test_only_a_double_quote_at_a_cells_start_is_a_quote(read, first, last):
    table = read(towns(1000, row100=first, row900=last))
    assert table.x.tolist() == list(range(1000))
    assert table.town[[100, 900]].tolist() == [first, last]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (towns(1000, row100='"Big', row900='Apple"'), "quote on line 102 .* only on line 902"),
        (towns(1000, row500='"Big'), "line 502 .* has a quote that is not closed"),
        (towns(900) + "town,x,z\n" + "Rome,1,2\n" * 100, "line 902 .* has 3 fields"),
        (towns(4) + "town,x,z\n" + "Rome,1,2\n" * 100, "first 5 lines .* --read.skip 5"),
        ("note\n" * 30 + towns(50), "--read.skip 30"),
        (towns(300) + "Source: a survey\n", "line 302 .* notes below"),
    ],
    ids=["two quotes", "one quote", "late header", "early header", "long title", "footer"],
)
def test_rows_are_never_dropped_to_make_a_file_fit(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("Towns\n\n" + towns(9), "skipped 1 title line.*'Towns'"),
        (towns(9) + ",\n,\n", "2 empty row"),
    ],
    ids=["title", "empty rows"],
)
def test_lines_that_are_left_out_are_reported(read, text, notice):
    with pytest.warns(UserWarning, match=notice):
        assert len(read(text)) == 9


@pytest.mark.parametrize(
    ("written", "pattern"),
    [("%d-%m-%Y %H:%M",) * 2, ("%m/%d/%y %I %p",) * 2, ("%d.%m.%Y %H:%M", None), ("%d%m%Y%H",) * 2],
)
def test_times_of_day_are_kept(read, written, pattern):
    times = pd.date_range("2024-01-11", periods=70, freq="h")
    text = pd.DataFrame({"t": times.strftime(written), "y": 1}).to_csv(index=False)
    assert read(text, date_format=pattern).t.tolist() == times.tolist()


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize(
    "text",
    [
        '"Sales, 2024",,\n,,\na,b,c\n1,"x, y",2\n',
        'a, b, c\n1, "x, y", 2\n',
        '"a\n",b,c\r\n1,"x, y",2,\n',
    ],
    ids=["padded title", "spaces", "mixed line endings"],
)
def test_a_spreadsheets_habits_give_the_clean_table(read, text):
    assert read(text).to_dict("list") == {"a": [1], "b": ["x, y"], "c": [2]}


def test_each_column_has_its_own_date_format(read):
    table = read("a,b\n01/02/2024,01.02.2024\n01/13/2024,13.02.2024\n")
    assert table.iloc[0].tolist() == [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    "text", ["a;rent\nx;950\ny;1.250\n", "a;rent\nx;2.105\ny;1.257\n", "a,rent\n0.5,950\n1,1.250\n"]
)
def test_a_dot_that_may_separate_thousands_is_refused_until_an_option_settles_it(read, text):
    with pytest.raises(ValueError, match=r"'rent' .* ambiguous: set --read\.thousands"):
        read(text)
    assert 1 < read(text, decimal=".").rent[1] < 2


def test_thousands_are_read_only_in_their_places(read):
    assert read("a;b\n950;1.250,5\n1.250;2\n", thousands=".").to_numpy().tolist() == [
        [950, 1250.5],
        [1250, 2],
    ]
    assert read("a;b\n950;0.5\n1.257;2\n").a[1] == 1.257
    with pytest.raises(ValueError, match="'1,5', which is not a number"):
        read("a;b\n1,250;1\n1,5;2\n", thousands=",")


@pytest.mark.parametrize("numbers", [range(9900), np.arange(9900) % 900 + 100])
def test_one_leading_zero_makes_no_codes(read, numbers):
    table = read("x,y\n" + "".join(f"{number},1\n" for number in numbers) + "050,1\n")
    assert table.x.tolist() == [*numbers, 50]


def test_commas_in_a_header_and_in_numbers_do_not_hide_the_semicolons(read):
    table = read("Ort;Fläche, m2;Preis, EUR\nUlm;50,5;900,5\nBonn;61,5;700,25\n", decimal=",")
    assert table.iloc[1].to_dict() == {"Ort": "Bonn", "Fläche, m2": 61.5, "Preis, EUR": 700.25}


@pytest.mark.parametrize("n_rows", [7, 1000])
def test_parquet_is_read_as_pandas_wrote_it(tmp_path, n_rows):
    frame = pd.DataFrame(
        {
            "when": pd.date_range("2024-03-30", periods=20, freq="7h", tz="Europe/Oslo"),
            "month": pd.period_range("2024-01", periods=20, freq="M"),
            "store": pd.Categorical([3, 5] * 10),
            "code": pd.Categorical(["1", "2"] * 10),
            "day": [datetime.date(2024, 1, 1)] * 20,
        }
    ).rename_axis("id")
    frame.to_parquet(tmp_path / "t.parquet")
    chunks = read_chunks(str(tmp_path / "t.parquet"), ReadOptions(), lambda name: False, n_rows)
    pd.testing.assert_frame_equal(pd.concat(chunks).set_index("id"), frame)
