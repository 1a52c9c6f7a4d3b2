import csv
import io
import json
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.datasets.export.formats import FORMATS, SAMPLE_COLUMNS, with_scores
from pplm.text.formulas import unguard
from tests.support.stack import fake_sample

awkward = st.text(st.sampled_from("a ,\"'\n\r\0\t\x85\u2028=-1é😀"), max_size=6)
pages_of_text = st.lists(st.lists(awkward, max_size=3), max_size=3)


def export(form, pages):
    samples = [[fake_sample(0, text, metadata={"note": text}) for text in page] for page in pages]
    return b"".join(FORMATS[form].write(samples, with_scores(SAMPLE_COLUMNS, ["sky"]))), [
        text for page in pages for text in page
    ]


def csv_rows(data):
    return list(csv.DictReader(io.StringIO(data.decode(), newline="")))


@given(pages_of_text)
def test_jsonl_is_exact_and_has_one_line_a_sample(pages):
    data, texts = export("jsonl", pages)
    assert [json.loads(line)["completion"] for line in data.decode().splitlines()] == texts


@given(pages_of_text, st.integers(1, 1000))
def test_parquet_is_exact(pages, group_bytes):
    with patch("pplm.datasets.export.formats._ROW_GROUP_BYTES", group_bytes):
        data, texts = export("parquet", pages)
    rows = pq.read_table(io.BytesIO(data)).to_pylist()
    assert [(row["completion"], json.loads(row["metadata"])["note"]) for row in rows] == [(t, t) for t in texts]
    assert all((row["token_ids"], row["scores.attributes.sky"]) == ([1, 2], 0.25) for row in rows)


@given(pages_of_text)
def test_csv_reads_back_as_it_was(pages):
    data, texts = export("csv", pages)
    assert [unguard(row["completion"]) for row in csv_rows(data)] == texts


@pytest.mark.parametrize("text", ["-1", "+1", "-0.5", "+.5", "-1e-3", "'tis", "'"])
def test_a_number_or_a_plain_text_is_as_it_is_in_csv(text):
    assert csv_rows(export("csv", [[text]])[0])[0]["completion"] == text == unguard(text)


@pytest.mark.parametrize(
    "formula",
    [
        "=1+1",
        "+1+A1",
        "-1\n",
        "-",
        "'=1",
        "'-1",
        "@SUM(A1)",
        " =1",
        "\t1",
        "\r1",
        "\u200b=1",
        "\ufeff \u2060@a",
        "\0\xad+1",
        "\u3164＝1",
    ],
)
def test_a_formula_stays_text_in_csv(formula):
    guarded, plain = csv_rows(export("csv", [[formula, " a = b"]])[0])
    assert (guarded["completion"], plain["completion"]) == (f"'{formula}", " a = b")
    assert (plain["accepted"], plain["scores.perplexity"], plain["token_ids"]) == ("true", "", "[1, 2]")


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_streams_page_by_page(form, monkeypatch):
    monkeypatch.setattr("pplm.datasets.export.formats._ROW_GROUP_BYTES", 1)
    pages = iter([[fake_sample(0)]] * 10)
    pieces = FORMATS[form].write(pages, with_scores(SAMPLE_COLUMNS, ["sky"]))
    assert next(pieces) + next(pieces)
    assert len(list(pages)) >= 8
