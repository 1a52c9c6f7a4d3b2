"""Small files that stand for very much are refused before they are unpacked."""

import io
import tracemalloc
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pytest

from pplm.cli.jobs.files import read_job
from pplm.errors import InvalidInput
from pplm.ingest.formats.by_extension import read_table
from pplm.spec import limits
from tests.support.saving import as_parquet, as_xlsx


def sheet_with(rows):
    saved = io.BytesIO()
    with ZipFile(io.BytesIO(as_xlsx(A=[["text"], ["a"]]))) as source, ZipFile(saved, "w", ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name).replace(b"</sheetData>", rows + b"</sheetData>"))
    return saved.getvalue()


def nested_text():
    texts = pa.DictionaryArray.from_arrays([0] * 60, ["a" * 1_000_000])
    notes = pa.ListArray.from_arrays(range(61), pa.StructArray.from_arrays([texts], ["note"]))
    return as_parquet(pa.table({"text": ["a"] * 60, "notes": notes}), store_schema=False)


def doubling(anchor, line, times=40):
    return "\n".join([f"a0: &a0 {anchor}", *(line.format(at + 1, at) for at in range(times))])


COSTLY = {
    "a wide row.xlsx": (lambda: sheet_with(b"<row>" + b"<c/>" * 2_000_000 + b"</row>"), "a row of far more than 256"),
    "empty cells.xlsx": (lambda: sheet_with((b"<row>" + b"<c/>" * 200 + b"</row>") * 10_000), "10 XML tags"),
    "nested text.parquet": (nested_text, "32 MiB of text"),
    "a long name.parquet": (lambda: as_parquet(pa.table({"n" * 400_000: ["a"] * 3000})), "32 MiB of text"),
    "a long header.csv": (lambda: b"text," + b"n" * 15_000 + b"\n" + b"a,b\n" * 5000, "name of a column counts"),
    "merges.yaml": (lambda: doubling("{k: 1}", "a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}"), "100,000 keys"),
    "lists.yaml": (lambda: doubling("[1]", "a{0}: &a{0} [*a{1}, *a{1}]"), "3,000,000 values"),
    "a long text.yaml": (lambda: f"a: &a {'a' * 20_000}\nb: [{'*a, ' * 2000}]", "32 MiB of text"),
    "brackets.yaml": (lambda: "a: " + "[" * 5000, "nested more than 32 levels"),
    "a wrong tag.yaml": (lambda: "a: !!bool perhaps", "is not valid YAML"),
    "a loop.yaml": (lambda: "a: &a [*a]", "within its own anchor"),
}


@pytest.mark.slow
@pytest.mark.parametrize("filename", COSTLY)
def test_a_small_file_that_stands_for_much_is_refused_in_little_memory(tmp_path, filename):
    make, words = COSTLY[filename]
    content, path = make(), tmp_path / filename
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput, match=words):
            read_job(path) if path.suffix == ".yaml" else read_table(filename, content)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("error")
def test_yaml_may_define_an_anchor_again_with_no_warning(tmp_path):
    (path := tmp_path / "a.yaml").write_text("spec: {a: &a 1, b: &a 2, c: *a}")
    assert read_job(path)["spec"]["c"] == 2


def test_yaml_may_have_aliases_and_fill_its_limit_but_not_pass_it(tmp_path):
    job = "spec: {a: &a {n: 1}, b: {<<: *a, m: 2}}\n#"
    (path := tmp_path / "a.yaml").write_text(job.ljust(limits.YAML_BYTES))
    assert read_job(path)["spec"]["b"] == {"n": 1, "m": 2}
    path.write_text(job.ljust(limits.YAML_BYTES + 1))
    with pytest.raises(
        InvalidInput, match=r"^\S+a.yaml: is larger than 1 MiB, the limit for YAML. Write the job as JSON"
    ):
        read_job(path)
