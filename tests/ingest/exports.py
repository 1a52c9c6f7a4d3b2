"""An export of each labelling tool. The texts and labels are model-written."""

import json

import pandas as pd

from tests.support.saving import as_csv, as_jsonl, as_parquet

KEPT = [("The kettle leaks at the seam", "fault"), ("How do I descale this kettle", "advice")]
DROPPED, UNSEEN = "Nobody wanted this text", "Nobody has seen this text"
UUID = "3f2a9c1e-7b4d-4e8a-bc5f-a1d2e3f4a5b6"


def label_studio(text, *annotations):
    made = [
        {"result": [{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}], **flags}
        for label, flags in annotations
    ]
    return {"id": 1, "data": {"body": text, "kind": "imported"}, "annotations": made, "created_at": "2026-01-02T03:04Z"}


def argilla(text, *responses):
    labels, statuses = ([each[at] for each in responses] or None for at in (0, 1))
    row = {"id": UUID, "_server_id": UUID, "status": "pending", "body": text, "kind.suggestion": "advice"}
    return row | {"kind.responses": labels, "kind.responses.status": statuses, "kind.responses.users": [UUID]}


ARGILLA = [
    *(argilla(text, ("other", "discarded"), (label, "submitted"), (label, "submitted")) for text, label in KEPT),
    argilla(DROPPED, ("fault", "discarded")),
    argilla(UNSEEN, ("fault", "draft")),
    argilla(UNSEEN),
]
FLAT = {"annotation_id": 4, "annotator": 1, "created_at": "2026-01-02T03:04Z", "id": 1, "lead_time": 2.5}
EXPORTS = {
    "prodigy.jsonl": [
        *({"text": text, "label": label, "answer": "accept"} for text, label in KEPT),
        *({"text": DROPPED, "label": "fault", "answer": answer} for answer in ("reject", "ignore")),
    ],
    "prodigy choices.jsonl": [
        {"text": DROPPED, "accept": ["fault"], "answer": "reject"},
        *({"text": text, "accept": [label], "options": [{"id": "x"}], "answer": "accept"} for text, label in KEPT),
        {"text": UNSEEN, "accept": [], "answer": "accept"},
    ],
    "doccano.jsonl": [{"id": 1, "data": UNSEEN, "label": []}, *({"id": 2, "data": t, "label": [x]} for t, x in KEPT)],
    "doccano.csv": as_csv([["id", "text", "label", "Comments"], *([1, *row, ""] for row in KEPT), [2, UNSEEN, "", ""]]),
    "spacy.jsonl": [{"text": text, "cats": {"fault": 0.0, "advice": 0.0, label: 1.0}} for text, label in KEPT],
    "label studio.json": [
        label_studio(KEPT[0][0], ("advice", {"was_cancelled": True}), ("fault", {})),
        label_studio(KEPT[1][0], ("fault", {}), ("advice", {"ground_truth": True})),
        label_studio(DROPPED, ("fault", {"was_cancelled": True})),
        label_studio(UNSEEN),
    ],
    "label studio min.json": [*(FLAT | {"body": text, "kind": label} for text, label in KEPT), {"body": UNSEEN}],
    "argilla.jsonl": ARGILLA,
    "argilla.csv": pd.DataFrame(ARGILLA).to_csv(index=False).encode(),
    "argilla.parquet": as_parquet(ARGILLA),
    "argilla nested.json": [
        {"id": UUID, "fields": {"text": text}, "responses": {"kind": [{"value": label}]}, "status": status}
        for text, label, status in [*((*row, "completed") for row in KEPT), (UNSEEN, "fault", "pending")]
    ],
    "argilla 1.jsonl": [
        {"text": text, "annotation": label, "annotation_agent": "ann", "status": status}
        for text, label, status in [*((*row, "Validated") for row in KEPT), (DROPPED, "fault", "Discarded")]
    ],
    "fasttext.train": "".join(f"__label__{label} {text}\n" for text, label in KEPT).encode(),
    "fasttext.txt": "".join(f"{text}\t__label__{label}\n" for text, label in KEPT).encode(),
    "rasa.json": {"rasa_nlu_data": {"common_examples": [{"text": t, "intent": x, "entities": []} for t, x in KEPT]}},
    "nlu.yml": b"""version: "3.1"
nlu:
- intent: fault
  examples: |
    - The [kettle](product) leaks at the [seam]{"entity": "part"}
- synonym: kettle
  examples: |
    - jug
- intent: advice
  examples:
  - text: |
      How do I descale this kettle
""",
}


def saved(filename):
    rows = EXPORTS[filename]
    return rows if isinstance(rows, bytes) else as_jsonl(rows) if filename[-1] == "l" else json.dumps(rows).encode()
