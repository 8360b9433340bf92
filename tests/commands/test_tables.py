import gzip

import duckdb
import pandas as pd
import pytest

from gmbtorch.commands.read_options import ReadOptions
from gmbtorch.commands.tables import read_table, write_table

CLEAN = (
    "day,town,code,price\n2024-01-13,Orléans,007,1.5\n2024-02-01,NA,010,\n2024-03-02,#1,020,1200\n"
)
EXPECTED = {
    "day": list(pd.to_datetime(["2024-01-13", "2024-02-01", "2024-03-02"])),
    "town": ["Orléans", "NA", "#1"],
    "code": ["007", "010", "020"],
    "price": [1.5, -1, 1200],
}


def read(path, **options):
    return read_table(str(path), ReadOptions(**options), lambda name: False)


def read_text(tmp_path, text, **options):
    path = tmp_path / "data [1].csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(path, **options)


def day_first(text):
    for iso in ("2024-01-13", "2024-02-01", "2024-03-02"):
        text = text.replace(iso, "/".join(reversed(iso.split("-"))))
    return text


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", "\t"), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        ("Prices in 2024\n\n" + CLEAN + "  \n,,,\n\n", {}),
        (CLEAN.replace("010,", "010,N/A").replace("price", " price "), {}),
        (CLEAN.replace("010,", "010"), {"pad_short_rows": True}),
        (day_first(CLEAN), {}),
        (day_first(CLEAN).replace("/2024", "/24"), {"date_format": "%d/%m/%y"}),
        (CLEAN.replace(",", ";").replace("1.5", "1,5"), {"decimal": ","}),
        (CLEAN.replace("1200", '"1,200"'), {"thousands": ","}),
        (CLEAN.replace("010,", "010,-200"), {"missing": ["-200"]}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text, options):
    assert read_text(tmp_path, text, **options).fillna({"price": -1}).to_dict("list") == EXPECTED


def test_other_formats_give_the_same_table(tmp_path):
    table = read_text(tmp_path, CLEAN)
    table.to_excel(tmp_path / "t.xlsx", index=False)
    duckdb.from_df(table).write_parquet(str(tmp_path / "t.parquet"))
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    for name in ("t.xlsx", "t.parquet", "t.csv.gz"):
        assert read(tmp_path / name).fillna({"price": -1}).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "has no rows"),
        (CLEAN.encode("cp1252"), {}, "--read.encoding"),
        ("day,y\n01/02/2024,1\n03/04/2024,2\n", {}, "--read.date_format"),
        ("day,y\n21/02/24,1\n23/04/24,2\n", {}, "--read.date_format"),
        ("a;b\n1,5;1.234\n2,5;999\n", {"decimal": ","}, "'1.234', which is not a number"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {}, "--read.pad_short_rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", {"delimiter": ","}, "--read.pad_short_rows"),
    ],
)
def test_an_ambiguous_file_names_the_option_to_set(tmp_path, text, options, cause):
    with pytest.raises(ValueError, match=cause):
        read_text(tmp_path, text, **options)


def test_text_is_never_written_as_a_formula(tmp_path):
    write_table(pd.DataFrame({"=id": ["@x", "-12", "a"], "y": [-1.5, 0, 1]}), tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text().split() == ["'=id,y", "'@x,-1.5", "-12,0.0", "a,1.0"]
