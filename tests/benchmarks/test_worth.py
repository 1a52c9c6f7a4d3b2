import json
from itertools import permutations

import pytest

from benchmarks.worth import __main__ as command
from benchmarks.worth.ablations import VARIANTS
from benchmarks.worth.runs import Run, make
from benchmarks.worth.students import Students
from pplm.models.loading import LoadedBackbones
from tests.support.encoder import word_encoder
from tests.support.models import WORDS
from tests.support.synthesis import CHAT, tiny_chat_model

TASK = {"about": "a note", "labels": {"sky": "moon star", "sea": "sea tide"}}


def test_each_ablation_makes_other_rows_than_the_rest():
    runs = [Run(CHAT, "float32", variant, 8, 0, "notes", 0, texts=40) for variant, kind in VARIANTS.items() if kind]
    texts = [{"text": f" {a} {b}", "label": "any"} for own in (WORDS[:5], WORDS[8:]) for a, b in permutations(own, 2)]
    with tiny_chat_model(), word_encoder():
        made = [
            make(run, LoadedBackbones("cpu"), TASK | {"constraints": {"max_words": 6}}, texts)["rows"] for run in runs
        ]
    assert all(made) and len({json.dumps([row["text"] for row in rows]) for rows in made}) == len(runs)


def test_accuracy_is_balanced_and_only_the_second_student_knows_synonyms():
    train = [{"text": "sun", "label": "sky"}, {"text": "cloud", "label": "sky"}, {"text": "fish", "label": "sea"}]
    test = [{"text": "cloud", "label": "sky"}] * 3 + [{"text": "trout", "label": "sea"}]
    test += [{"text": "rain", "label": "sky"}]
    by_words, by_meaning = Students().accuracies(train, [*test, {"text": "trout", "label": "sea"}])
    assert by_words in (0.5, 0.875) and by_meaning == 1


def test_it_names_the_missing_data_and_fails(tmp_path):
    with pytest.raises(SystemExit, match=r"tasks/banking\.jsonl, made from Banking77"):
        command.main(["--data", str(tmp_path)])
