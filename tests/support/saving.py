"""Tables saved as spreadsheets and scripts save them."""

import csv
import io
import json
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import Workbook

from pplm.spec import limits


def as_csv(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def as_xlsx(**sheets):
    book, saved = Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def as_parquet(table, **options):
    saved = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(table) if isinstance(table, list) else table, saved, **options)
    return saved.getvalue()


def zip_bomb():
    saved = io.BytesIO()
    with ZipFile(saved, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (limits.UNPACKED_BYTES + 1))
    return saved.getvalue()


def repeated_text(nested):
    texts = pa.DictionaryArray.from_arrays([0] * 100_000, ["a" * 1_000_000])
    return as_parquet(
        pa.table({"text": pa.ListArray.from_arrays([0, len(texts)], texts) if nested else texts}),
        store_schema=False,
        dictionary_pagesize_limit=2**21,
    )
