"""The files of other tools, and what is said of each guess."""

import json

import pyarrow as pa
import pytest

from pplm.errors import InvalidInput
from pplm.ingest.previews import PreviewOptions, preview
from pplm.ingest.references import spec_files_read, word_file_read
from pplm.jobs.generate.spec import Generate
from pplm.jobs.train_classifier.spec import TrainClassifier
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.parsing import validate
from tests.ingest.layouts import ASKED, LAYOUTS, REPLY, USER
from tests.support.saving import as_csv, as_jsonl, as_parquet, as_xlsx


def read(filename, content, kind=Generate, **reference):
    field = kind.files[0]
    spec = {field.name: {"id": "a", **reference}}
    with spec_files_read(spec, [field], lambda _: (filename, content)) as files:
        return spec[field.replaces], " ".join(files.warnings)


def texts(filename, content, **reference):
    prompts, warnings = read(filename, content, **reference)
    return [each["text"] for each in prompts], warnings


@pytest.mark.parametrize("name", LAYOUTS)
def test_another_tool_s_rows_become_prompts_that_a_job_takes(name):
    row, expected = LAYOUTS[name]
    prompts, _ = read("a.jsonl", as_jsonl([row, row]))
    assert [each.get("messages") or each["text"] for each in prompts] == [expected] * 2
    validate(GenerateSpec, {"prompts": prompts, "conditions": [{"name": "c"}]})


def test_a_request_s_custom_id_is_its_prompt_s_id():
    rows = [{"custom_id": name, "method": "POST", "body": {"prompt": ASKED}} for name in ("x", "y")]
    assert read("a.jsonl", as_jsonl(rows))[0] == [{"id": name, "metadata": {}, "text": ASKED} for name in "xy"]


def test_a_finished_chat_is_continued_with_a_warning_or_answered_afresh():
    content = as_jsonl([{"messages": [USER, REPLY]}])
    (kept,), warnings = read("a.jsonl", content)
    assert kept["messages"] == [USER, REPLY] and '"last_reply": "drop"' in warnings
    assert read("a.jsonl", content, last_reply="drop") == ([{"messages": [USER], "metadata": {}}], "")


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({"role": "tool", "content": "7"}, 'line 2: has a message from "tool"'),
        ({"role": "assistant", "content": None, "tool_calls": [{}]}, "line 2: has a call of a tool"),
        ({"role": "user", "content": [{"type": "image_url", "image_url": {}}]}, "is not text, such as an image"),
    ],
)
def test_what_a_prompt_cannot_hold_is_refused_by_line(message, words):
    with pytest.raises(InvalidInput, match=words):
        read("a.jsonl", as_jsonl([{"messages": [USER]}, {"messages": [USER, message]}]))


def test_an_unknown_layout_shows_its_paths_and_one_can_be_named():
    content = as_jsonl([{"site": site, "item": {"asks": [{"words": ASKED}], "mood": site}} for site in "ab"])
    with pytest.raises(InvalidInput, match=r'hold text: "item.asks.0.words" \("How do bees'):
        read("a.jsonl", content)
    with pytest.raises(InvalidInput, match=r'Did you mean "item.asks.0.words"'):
        read("a.jsonl", content, columns={"text": "item.asks.0.word"})
    columns = {"text": "item.asks.-1.words", "label": "item.mood"}
    assert read("a.jsonl", content, TrainClassifier, columns=columns) == (
        [{"text": ASKED, "label": x} for x in "ab"],
        "",
    )


def test_the_numbers_of_a_class_label_become_its_names():
    features = {"info": {"features": {"label": {"names": ["ham", "spam"], "_type": "ClassLabel"}}}}
    table = pa.table({"text": ["Win now", "See you"], "label": [1, 0]}, metadata={"huggingface": json.dumps(features)})
    assert [each["label"] for each in read("a.parquet", as_parquet(table), TrainClassifier)[0]] == ["spam", "ham"]


@pytest.mark.parametrize(
    ("filename", "pasted"),
    [
        ("a.csv", "```csv\ntext,team\nThe hill,a\nThe road,b\n```\n"),
        ("a.csv", "Here you are:\n\n```\ntext,team\nThe hill,a\nThe road,b\n```\n\nAnything else?"),
        ("a.jsonl", '```json\n{"text": "The hill"}\n{"text": "The road"}\n```'),
        ("a.txt", "| text | team |\n|---|:-:|\n| The hill | a |\n| The road | b |"),
    ],
)
def test_a_table_pasted_from_a_chat_loses_its_markup(filename, pasted):
    assert texts(filename, pasted.encode())[0] == ["The hill", "The road"]


def test_a_code_block_within_a_cell_is_kept():
    cell = "Explain this:\n```\nx = 1\n```\nin a line"
    assert texts("a.csv", as_csv([["text"], [cell]], lineterminator="\n"))[0] == [cell]


@pytest.mark.parametrize(
    ("encoding", "lines"),
    [
        ("cp1250", ["Příliš žluťoučký kůň", "Včera jsem šel do města"]),
        ("cp1251", ["Вчера я был в магазине", "Этот ресторан очень"]),
        ("cp1252", ["Le service était très lent", "Je suis allé à la gare"]),
    ],
)
def test_a_code_page_is_detected_and_can_be_chosen(encoding, lines):
    content = "\n".join(["text", *lines]).encode(encoding)
    assert texts("a.csv", content) == (lines, "")
    assert texts("a.csv", content, encoding="latin-1") == (content.decode("latin-1").split("\n")[1:], "")
    with pytest.raises(InvalidInput, match="line 2: is not utf-8"):
        texts("a.csv", content, encoding="UTF8")
    with pytest.raises(InvalidInput, match='"zlib" is no encoding'):
        texts("a.csv", content, encoding="zlib")


def test_lines_of_prose_stay_whole_unless_a_delimiter_is_chosen():
    lines = ["At dawn, we left the", "Frankly, the soup was", "Still, nobody came to"]
    found, warnings = texts("a.csv", "\n".join(lines).encode())
    assert found == lines and '"delimiter"' in warnings
    assert texts("a.csv", "\n".join([*lines, "Oh,it rained"]).encode())[0] == [*lines, "Oh,it rained"]
    split = texts("a.csv", "\n".join(lines).encode(), delimiter=",", columns={"text": "column 1"})
    assert split[0] == ["At dawn", "Frankly", "Still"]
    assert texts("a.csv", b"a;1\nb;2", delimiter="none") == (["a;1", "b;2"], "")
    labelled = b"What a fine film, good\nI walked out of it, bad\nA joy to see, good"
    assert [each["label"] for each in read("a.csv", labelled, TrainClassifier)[0]] == ["good", "bad", "good"]


def test_a_column_of_remarks_is_not_taken_for_the_prompts():
    rows = [["Start", "Message"], ["The old bridge was", "fine"], ["Our neighbour has a", None]]
    with pytest.raises(InvalidInput, match='any of "Start", "Message"'):
        read("a.xlsx", as_xlsx(A=rows))


VISITS = [["The soup was cold", "food"], ["We waited an hour", "service"], ["The bread was stale", "food"]] * 2
ORDINARY = {
    "semicolons.csv": as_csv([["Review", "Category", "Shop"], *([*row, "north"] for row in VISITS)], delimiter=";"),
    "own names.csv": as_csv([["What they wrote", "Verdict"], *VISITS]),
    "no header.csv": as_csv(VISITS),
    "no header.tsv": as_csv(VISITS, delimiter="\t"),
    "title.csv": as_csv([["Visits in May"], ["text", "label"], *VISITS]),
    "notes.xlsx": as_xlsx(Notes=[["Read me"], ["It is on the next sheet"]], Data=[["text", "label"], *VISITS]),
    "template first.xlsx": as_xlsx(Template=[["text", "label"]], Data=[["Said", "Verdict"], *VISITS]),
}


@pytest.mark.parametrize("filename", ORDINARY)
def test_an_ordinary_file_gets_no_warning(filename):
    examples, warnings = read(filename, ORDINARY[filename], TrainClassifier)
    assert ([list(each.values()) for each in examples], warnings) == (VISITS, "")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Zofia Brandt,Oakford\nMy card was taken twice by the very same shop,b", "taken for the header"),
        ("Zofia Brandt,Oakford\nTom Reed,Leeds\nAl Ng,York", "taken for data"),
        ("Zofia Brandt wrote to us,Oakford\ntext,label\nIt was late again,b", "the rows above it were left out"),
        ('text,label\n"Zofia Brandt of Oakford,a\nIt was late,b', "stray quote"),
    ],
)
def test_a_doubtful_guess_is_warned_of_and_no_row_is_quoted(content, words):
    _, warnings = read("a.csv", content.encode(), TrainClassifier)
    assert words in warnings and "Zofia" not in warnings and "Oakford" not in warnings


def test_a_sheet_s_lone_heading_is_no_prompt():
    assert texts("a.xlsx", as_xlsx(A=[["Beginning"], ["The old bridge"], ["A cold day"]]))[0][0] == "The old bridge"


def test_each_column_of_a_sheet_is_a_word_list_of_its_own_length():
    content = as_xlsx(A=[["Tools", "Fruit"], ["saw", "fig"], ["axe", None], ["awl", None]])
    body = {"file": {"id": "a", "columns": {"text": "Fruit"}}}
    with word_file_read(body, lambda _: ("a.xlsx", content)):
        assert body["words"] == ["fig"]


@pytest.mark.parametrize("filename", ["a.txt", "a.csv"])
def test_a_preview_of_words_shows_a_heading_that_would_be_stored(filename):
    guessed, told = (
        preview(filename, b"Fruit:\nfig\nplum", PreviewOptions(read_as="words", header=header))
        for header in (None, True)
    )
    assert guessed["reading"].rows[0] == {"text": "Fruit:"} and '"header": true' in guessed["warnings"][0]
    assert (told["reading"].rows, told["warnings"]) == ([{"text": "fig"}, {"text": "plum"}], [])


def test_labels_that_differ_only_in_normal_form_are_one():
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    content = as_csv([["text", "label"], ["One", composed], ["Two", decomposed], ["Three", "the\u0301"]])
    spec = {"file": {"id": "a"}, "class_weights": {decomposed: 2}}
    with spec_files_read(spec, TrainClassifier.files, lambda _: ("a.csv", content)):
        assert [each["label"] for each in spec["examples"]] == [composed, composed, "the\u0301"]
        assert spec["class_weights"] == {composed: 2}
