import contextlib
import csv
import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from tools_app.exceptions import Invalid
from tools_app.files.tables import read_table

CSV_TEXT = "name,code,amount\n陶喆,007,1234.5\n王芳,010,-2\n"
EXPECTED_ROWS = [("陶喆", "007", Decimal("1234.5")), ("王芳", "010", -2)]


def parse_csv(text):
    return read_table("a.csv", text if isinstance(text, bytes) else text.encode())


def build_workbook(populate_workbook):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        populate_workbook(workbook, workbook.add_worksheet())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CSV_TEXT.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "gbk")),
        CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", ";").replace("1234.5", "1.234,5"),
        "sep=;\n" + CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace("1234.5", '"1,234.50"').replace("-2", "(2)"),
        "Customers, 2030\n\nRegion:,East\n" + CSV_TEXT.replace("\n", "\n,,\n"),
        CSV_TEXT + "name,code,amount\n合计,,1232.5\n\nExported on Monday\n",
        f"```csv\n{CSV_TEXT}```\nAnything else?\n",
        CSV_TEXT.replace("amount\n", "amount\n,-,(kg)\n"),
        "".join(f",{line},\n" for line in CSV_TEXT.splitlines()),
    ],
)
def test_csv_dialects_and_encodings_parse_to_the_same_table(content):
    table = parse_csv(content)
    assert (table.columns, table.rows) == (["name", "code", "amount"], EXPECTED_ROWS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["110101199003071234", "7"], ["110101199003071234", "7"]),
        (["+8613800001234", "NA"], ["+8613800001234", "NA"]),
        (["5", "n/a"], [5, None]),
        (["€5", "-€1.50"], [5, Decimal("-1.5")]),
        (["€5", "$5"], ["€5", "$5"]),
        (["01/02/2030", "13/02/2030"], [date(2030, 2, 1), date(2030, 2, 13)]),
        (["1/2/2030", "1/13/2030 1:05 PM"], [datetime(2030, 1, 2), datetime(2030, 1, 13, 13, 5)]),
        (["1 Feb 2030", "23-SEPT-2030"], [date(2030, 2, 1), date(2030, 9, 23)]),
        (['"May 1st, 2030"', "June 2 2030"], [date(2030, 5, 1), date(2030, 6, 2)]),
        (["1 Feb 2030", "2 Box 2030"], ["1 Feb 2030", "2 Box 2030"]),
        (["=1+1", "12E345"], ["=1+1", "12E345"]),
    ],
)
def test_column_type_is_inferred_only_if_lossless(cells, expected):
    table = parse_csv("key,value\n" + "".join(f"k,{cell}\n" for cell in cells))
    assert [row[1] for row in table.rows] == expected


@pytest.mark.parametrize("name", ["Date", "due_date", "InvoiceDate", "Date of birth", "下单日期"])
def test_serial_numbers_become_dates_only_in_date_named_columns(name):
    table = parse_csv(f"{name},due,paid to date,update\n47515,47515,47515,47515\n47515.5,,,\n")
    assert table.rows[0] == (datetime(2030, 2, 1), 47515, 47515, 47515)
    assert table.rows[1][0] == datetime(2030, 2, 1, 12) and "read as dates" in table.notes[0]
    assert parse_csv(f"{name}\n47515\n").rows == [(date(2030, 2, 1),)]
    assert parse_csv(f"{name}\n2030\n").rows == [(2030,)]


def test_units_row_becomes_a_note_and_sparse_row_is_kept():
    assert parse_csv("item,weight\n,kg\nPump,12\n").notes[1] == "“weight” is in kg."
    assert parse_csv("item,weight\nSeal,\nPump,12\n").rows == [("Seal", None), ("Pump", 12)]
    assert len(parse_csv("item,weight\nSeal,light\nPump,12\n").rows) == 2


def test_notes_report_skipped_rows_and_non_numeric_cells():
    skipped_note, text_note = parse_csv("Report\na,b\nx,1\ny,about 2\nz,3\nTotal,6\n").notes
    assert "row 1, 6" in skipped_note and "row 4, “b”" in text_note


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("a,due\nx,01/02/2030\n", "row 2, “due” could have the day or the month"),
        ("a;sum\nx;7\ny;1.234\n", "row 3, “sum” could have decimals"),
        ("a,id\nx,1.10101E+17\n", "Excel has rounded"),
        ("Kim,kim@example.com\nLee,lee@example.com\n", "Row 1 contains values"),
        ("name,city\nKim,Wuxi\nLee, Ann,Hefei\n", "Row 3 has a value in column 3"),
        ('a,b\n"x,1\ny,2\n', "Row 2 has a stray quotation mark"),
        ("a,b;c\nd,e;f\n", "could separate"),
        ("name\nИванова\n".encode("cp1251"), "UTF-8"),
        ("name\nMüller\n".encode() + "José\n".encode("cp1252"), "UTF-8"),
        ("name\nMüller ————\n".encode("cp1252"), "UTF-8"),
        (" \n,,\n", "no rows"),
        pytest.param("a\n" + "x\n" * 100_001, "100,000 rows", id="long"),
        pytest.param("a," * 201, "200 columns", id="wide"),
    ],
)
def test_ambiguous_or_invalid_csv_is_rejected_with_reason(text, expected_error):
    with pytest.raises(Invalid, match=expected_error):
        parse_csv(text)


def test_xlsx_values_match_what_excel_displays():
    def populate_workbook(workbook, cover):
        cover.write(0, 0, "Exported on Monday")
        sheet = workbook.add_worksheet("Staff")
        sheet.merge_range("B1:D1", "Staff list")
        sheet.write_row("B3", ["number", "id", "share", "since"])
        sheet.write("B4", 42, workbook.add_format({"num_format": "00000"}))
        sheet.write_row("C4", ["110101199003071234", 0.1 + 0.2])
        sheet.write("E4", date(2030, 2, 1), workbook.add_format({"num_format": "dd/mm/yyyy"}))
        workbook.add_worksheet("Other").write_column(0, 0, ["n", 1])

    table = read_table("a.xlsx", build_workbook(populate_workbook))
    assert table.rows == [("00042", "110101199003071234", Decimal("0.3"), date(2030, 2, 1))]
    assert "Sheet1, Other" in table.notes[0]
    assert read_table("a.xlsx", build_workbook(populate_workbook), "other").rows == [(1,)]


def test_oversized_sheet_and_zip_bomb_are_rejected():
    corners = build_workbook(
        lambda workbook, sheet: [sheet.write(reference, 1) for reference in ("A1", "XFD1048576")]
    )
    with pytest.raises(Invalid, match="Split the table"):
        read_table("a.xlsx", corners)
    zip_bomb = io.BytesIO()
    with zipfile.ZipFile(zip_bomb, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(101 << 20))
    with pytest.raises(Invalid, match="unpacks"):
        read_table("a.xlsx", zip_bomb.getvalue())


cell_texts = st.text('ab华,;"\n\t|=', max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(
        st.tuples(cell_texts, st.integers(-(10**14), 10**14), cell_texts), min_size=1, max_size=5
    )
)
def test_csv_writer_output_round_trips(rows):
    file = io.StringIO()
    csv.writer(file).writerows([("one", "two", "three"), *rows])
    assert parse_csv(file.getvalue()).rows == rows


@given(st.binary(max_size=40) | st.text('10a,;.-/"\r\n (%E+)', max_size=40).map(str.encode))
def test_arbitrary_bytes_parse_to_a_rectangular_table_or_raise_invalid(content):
    for name in ("a.csv", "a.xlsx"):
        with contextlib.suppress(Invalid):
            table = read_table(name, content)
            assert all(len(row) == len(set(table.columns)) for row in table.rows)
