"""Uploaded files, and the jobs and attributes that name them."""

import json

import pytest

import pplm
from pplm.client.paths import with_uploads
from pplm.store.results import files
from tests.support.models import word_examples
from tests.support.saving import as_csv, as_jsonl, as_xlsx
from tests.support.stack import job_body


def submit(stack, filename, content, reference=(), **spec):
    reference = {"id": stack.upload(filename, content)["id"], **dict(reference)}
    return stack.http.post(
        "/v1/jobs", json=job_body(stack.model, **{"prompts": None, "prompts_file": reference, **spec})
    )


def prompts_of(stack, response):
    assert response.status_code == 202, response.json
    prompts = stack.http.get(f"{response.location}/spec").json["prompts"]
    return [{key: value for key, value in prompt.items() if value is not None} for prompt in prompts]


@pytest.mark.both_databases
def test_files_are_stored_once_listed_read_and_deleted(stack):
    file = stack.upload("C:\\mine\\a.csv", b"Text;Shop\nThe lake;north\nThe city;\n")
    assert (file["filename"], file["rows"], file["columns"]) == ("a.csv", 2, ["Text", "Shop"])
    assert file["preview"] == [{"Text": "The lake", "Shop": "north"}, {"Text": "The city", "Shop": None}]
    assert stack.upload("a.csv", b"Text;Shop\nThe lake;north\nThe city;\n") == file
    book = stack.upload("b.xlsx", as_xlsx(One=[["A"]], Two=[["B"], ["C"]]))
    assert stack.http.get(f"/v1/files/{book['id']}?sheet=Two").json["rows"] == 2
    first = stack.http.get("/v1/files?limit=1").json
    assert [first["items"][0]["id"], stack.http.get(f"/v1/files?after={first['next']}").json["items"][0]["id"]] == [
        book["id"],
        file["id"],
    ]

    body, key = job_body(stack.model, prompts=None, prompts_file={"id": file["id"]}), {"Idempotency-Key": "k"}
    job_id = stack.http.post("/v1/jobs", json=body, headers=key).json["id"]
    assert stack.http.delete(f"/v1/files/{file['id']}").status_code == 204
    assert stack.http.get(f"/v1/files/{file['id']}").status_code == 404
    assert stack.http.post("/v1/jobs", json=body, headers=key).json["id"] == job_id
    assert stack.http.post("/v1/jobs", json=body).json["errors"][0]["field"] == "spec.prompts_file.id"
    stack.work()
    assert [each["metadata"] for each in stack.samples(job_id)] == [{"Shop": "north"}] * 2 + [{}] * 2


def test_other_columns_travel_as_metadata_and_fill_a_template(stack):
    content = as_csv(
        [
            ["Our sheet"],
            ["ID", "Prompt", "Product Name", "Conditions"],
            ["a", "It", "kettle", "one"],
            ["b", "So", "fan", ""],
        ]
    )
    conditions = [{"name": "one", "template": "On {product_name}: {text}"}, {"name": "two"}]
    job_id = submit(stack, "a.csv", content, conditions=conditions).json["id"]
    stack.work()
    made = [(each["prompt_id"], each["prompt"], each["metadata"]["product_name"]) for each in stack.samples(job_id)]
    assert made == [("a", "On kettle: It", "kettle"), ("b", "On fan: So", "fan"), ("b", "So", "fan")]
    job = stack.job(job_id)
    assert job["warnings"] == [] and job["resolved"]["file"]["columns"]["text"] == "Prompt"


def test_a_table_needs_no_text_if_the_templates_take_none(stack):
    response = submit(
        stack, "a.csv", b"product,shop\nkettle,north\nfan,south", conditions=[{"name": "c", "template": "{product}:"}]
    )
    assert prompts_of(stack, response)[1] == {"id": "1", "text": "", "metadata": {"product": "fan", "shop": "south"}}


def test_prompts_in_the_api_s_own_form_and_ids_that_repeat(stack):
    own = [
        {"text": " A ", "id": "x", "metadata": {"n": [1]}},
        {"messages": [{"role": "user", "content": "Hi"}], "id": "y", "metadata": {}},
    ]
    assert prompts_of(stack, submit(stack, "a.jsonl", as_jsonl(own))) == own
    response = submit(stack, "a.csv", b"id,text\n7,A\n7,B")
    assert prompts_of(stack, response)[1] == {"text": "B", "id": "1", "metadata": {"id": "7"}}
    assert "gaps or repeats" in response.json["warnings"][0]


@pytest.mark.parametrize(
    ("content", "reference", "spec", "words"),
    [
        (b"n,text\n7,A\n\n7,B", {"columns": {"id": "n"}}, {}, 'a.csv, line 4, id: "7" is already a.csv, line 2, id.'),
        (
            b"text,shop\nA,n\nB,",
            {},
            {"conditions": [{"name": "c", "template": "{shop}{text}"}]},
            'line 3, metadata: has no "shop"',
        ),
        (b"text,prompt\nA,B", {}, {}, 'could have the text in any of "text", "prompt"'),
        (b"A", {"columns": {"txet": "b"}}, {}, 'Did you mean "text"'),
        (b"A", {"shet": "a"}, {}, 'spec.prompts_file.shet: there is no such field here. Did you mean "sheet"?'),
        (b"A", {}, {"prompts": ["B"]}, 'takes the place of "prompts"'),
        (b"A", {}, {"prompts_file": "/etc/hostname"}, "the server opens no path"),
    ],
)
def test_errors_name_the_line_or_the_field(stack, content, reference, spec, words):
    response = submit(stack, "a.csv", content, reference, **spec)
    assert response.status_code == 422 and words in response.json["detail"]


def test_bad_uploads_store_nothing(stack):
    assert stack.http.post("/v1/files", data=b"A").json["errors"][0]["field"] == "filename"
    assert stack.http.post("/v1/files?filename=a.pdf", data=b"A").status_code == 422
    assert stack.http.post("/v1/files?filename=a%00.txt", data=b"A").status_code == 422
    assert (
        stack.http.post("/v1/files?filename=a.txt", data={"a": "b"}, content_type="multipart/form-data").status_code
        == 415
    )
    assert stack.http.get("/v1/files").json["items"] == []


def test_a_classifier_and_bags_are_made_from_files(stack):
    file = stack.upload(
        "a.xlsx", as_xlsx(A=[["Sentence", "Class"], *(list(each.values()) for each in word_examples())])
    )
    spec = {"name": "kind", "model": stack.model, "file": {"id": file["id"]}}
    job_id = stack.http.post("/v1/jobs", json={"kind": "train_classifier", "spec": spec}).json["id"]
    stack.work()
    assert stack.job(job_id)["result"]["labels"] == ["sea", "sky", "war"]
    for filename, content in {
        "a.txt": b"text\nsea",
        "a.csv": b"Word;Count\ntext;1\nsea;2",
        "a.json": json.dumps(["text", "sea"]).encode(),
    }.items():
        body = {"name": "bag", "file": {"id": stack.upload(filename, content)["id"]}}
        assert stack.http.post("/v1/attributes", json=body).json["words"] == ["text", "sea"]


def test_the_library_says_that_it_reads_no_upload():
    with pytest.raises(pplm.InvalidInput, match="only the API can read"):
        pplm.generate({"prompts_file": {"id": "a" * 32}, "conditions": [{"name": "c"}]})


def test_a_preview_shares_its_samples_among_the_conditions_and_projects_the_rest(stack):
    prompts = [{"text": str(at), "conditions": ["plain"] if at else None} for at in range(50)]
    job_id = stack.http.post(
        "/v1/jobs?preview=6", json=job_body(stack.model, prompts=prompts, samples_per_prompt=9)
    ).json["id"]
    stack.work()
    job = stack.job(job_id)
    assert {name: each["samples"] for name, each in job["result"]["conditions"].items()} == {"plain": 3, "sky": 1}
    resolved = job["resolved"]
    assert resolved["preview_of"] == 459
    assert resolved["projected_seconds"] == pytest.approx(459 * 5 / resolved["tokens_per_second"], abs=0.2)


def test_a_stored_file_shows_what_a_job_would_read_and_takes_other_choices(stack):
    rows = [
        ["Before", "After", "Mood"],
        ["Mój nowy dom", "był bardzo duży", "a"],
        ["Ta stara łódź", "już nie pływa", "a"],
    ]
    file = stack.upload("a.csv", as_csv(rows, "cp1250", delimiter=";"))
    assert (file["delimiter"], file["header"], file["reading"]) == (";", True, None)
    path = f"/v1/files/{file['id']}?read_as=examples&encoding=windows-1250"
    unsure = stack.http.get(path).json
    assert unsure["reading"]["error"]["field"] == "text" and unsure["columns"] == rows[0]
    reading = stack.http.get(f"{path}&text=after").json["reading"]
    assert reading["rows"][0] == {"text": "był bardzo duży", "label": "a"} and reading["labels"] == {"a": 2}
    assert reading["columns"] == {"text": "After", "label": "Mood"}


def test_a_file_whose_guess_is_refused_can_be_uploaded_with_a_choice(stack):
    content, path = b"text,label\none, two, three\n", "/v1/files?filename=a.csv"
    assert '"delimiter"' in stack.http.post(path, data=content).json["detail"]
    assert stack.http.post(f"{path}&delimiter=none&header=true", data=content).json["rows"] == 1


BOOK = {"May": [["text"], ["In May"]], "June": [["Before", "After"], ["It was in June", "and it went on"]]}


def first_text(stack, file_id, **reference):
    body = job_body(stack.model, prompts=None, prompts_file={"id": file_id, **reference})
    return prompts_of(stack, stack.http.post("/v1/jobs", json=body))[0]["text"]


@pytest.mark.both_databases
def test_a_corrected_reading_stays_with_the_file_until_it_is_undone(stack):
    content = as_xlsx(**BOOK)
    path = f"/v1/files/{(file_id := stack.upload('a.xlsx', content)['id'])}"
    assert stack.http.patch(path, json={"sheet": "June", "columns": {"text": "Aftr"}}).status_code == 422
    assert first_text(stack, file_id) == "In May"
    stack.http.patch(path, json={"sheet": "June", "columns": {"text": "After", "label": "Before"}})
    assert stack.upload("a.xlsx", content)["sheet"] == stack.http.get(path).json["sheet"] == "June"
    shown = stack.http.get(f"{path}?read_as=prompts").json["reading"]["rows"][0]["text"]
    assert shown == first_text(stack, file_id) == "and it went on"
    assert stack.http.post("/v1/attributes", json={"name": "b", "file": {"id": file_id}}).json["words"] == [shown]

    assert first_text(stack, file_id, columns={"text": "Before"}) == "It was in June"
    assert first_text(stack, file_id, sheet="May") == first_text(stack, file_id, recall=False) == "In May"
    assert stack.http.patch(path, json={"sheet": None}).json["choices"]["columns"] == {}
    assert first_text(stack, file_id) == "In May"


def test_the_choices_of_an_upload_stay_unless_they_are_one_job_s(stack):
    content, path = as_xlsx(**BOOK), "/v1/files?filename=a.xlsx&sheet=June&text=After"
    file = stack.http.post(f"{path}&remember=false", data=content).json
    assert file["sheet"] == "June" and first_text(stack, file["id"]) == "In May"
    assert stack.http.get(f"/v1/files/{file['id']}").json["sheet"] == "May"
    stack.http.post(path, data=content)
    assert first_text(stack, file["id"]) == "and it went on"


def test_a_job_that_names_a_path_leaves_no_choices_with_the_file(tmp_path):
    asked = []
    job = {"spec": {"prompts_file": {"path": tmp_path / "a.xlsx", "sheet": "June"}}}
    with_uploads(job, lambda _, how: asked.append(how) or "id", tmp_path)
    assert (asked[0]["sheet"], asked[0]["remember"]) == ("June", False)


@pytest.mark.parametrize("recorded", [{}, {"encoding": "cp1252"}])
def test_a_file_that_was_stored_without_choices_keeps_its_code_page(stack, recorded):
    about = {"rows": 1, "columns": [], "preview": [], "sheet": None, "sheets": [], "warnings": [], **recorded}
    file = files.add_file(stack.database, "a.csv", "Text;Shop\nCafé;north".encode("cp1252"), about)
    assert first_text(stack, file.id) == "Café"


@pytest.mark.parametrize(
    ("read_as", "rows"),
    [
        ("examples", [{"text": "It is fine", "label": "a"}, {"text": " ", "label": "b"}]),
        ("examples", [{"text": "It is fine", "label": "a"}, {"text": "So is this", "label": "b" * 300}]),
        ("examples", [{"text": "It is fine", "label": "a"}, {"text": "So is this", "label": [[0, 2, "ORG"]]}]),
        ("prompts", [{"text": "It is fine"}, {"text": {"a": 1}}]),
        ("words", [{"text": "fine"}, {"text": "long" * 50}]),
    ],
)
def test_a_preview_gives_the_error_that_a_job_would(stack, read_as, rows):
    file = {"id": stack.upload("a.jsonl", as_jsonl(rows))["id"]}
    path, body = {
        "examples": ("jobs", {"kind": "train_classifier", "spec": {"name": "a", "model": stack.model, "file": file}}),
        "prompts": ("jobs", job_body(stack.model, prompts=None, prompts_file=file)),
        "words": ("attributes", {"name": "a", "file": file}),
    }[read_as]
    shown = stack.http.get(f"/v1/files/{file['id']}?read_as={read_as}").json["reading"]["error"]["message"]
    assert shown == stack.http.post(f"/v1/{path}", json=body).json["detail"] and "a.jsonl, line 2" in shown
