"""A seeded fuzzer of the file readers and request parsers: `python -m tests.ingest.fuzz --seconds 3600`.

Each input must be read, or refused with a PplmError, within the caps on time and memory. An input depends only on the
seed and its number, so `--start N --inputs 1` repeats a finding.
"""

import argparse
import copy
import io
import itertools
import json
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from pplm.cli.jobs.files import read_job
from pplm.errors import PplmError, as_failure
from pplm.ingest.previews import PreviewOptions, preview
from pplm.ingest.references import spec_files_read, word_file_read
from pplm.jobs.registry import kind_of, parse_job
from pplm.spec.attributes.references import NewAttribute
from pplm.spec.files import File
from pplm.spec.generation.expansion import check_expansion
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.parsing import check_plain, parse, read_json, validate
from tests.ingest.exports import EXPORTS
from tests.ingest.layouts import LAYOUTS
from tests.support.saving import as_csv, as_jsonl, as_parquet, as_xlsx

CPU_SECONDS, MEMORY = 2, 300 * 2**20
EXAMPLES = Path(__file__).parents[2] / "examples"
TABLE = [["id", "text", "label"], *([at, f'The café, "no. {at}";\nis shut', "ab"[at % 2]] for at in range(6))]
ROWS = [{"text": text, "label": label} for _, text, label in TABLE[1:]]
TEXT_FILES = [
    ("a.csv", as_csv(TABLE)),
    ("a.csv", as_csv([["A title"], [], *TABLE], "cp1252", delimiter=";")),
    ("a.tsv", as_csv(TABLE, "utf-16", delimiter="\t")),
    ("a.csv", b"Here:\n```csv\nWell, it was\nStill, we left\n```\n"),
    ("a.csv", as_csv([["messages", "conditions", "metadata"], ['[{"role": "user", "content": "Hi"}]', "c", "{}"]])),
    ("a.txt", b"| word | n |\n|---|---|\n| sea | 1 |\n"),
    ("a.txt", b"Words:\nsea\ncoral reef\n"),
    ("a.json", json.dumps({"data": ROWS}, indent=1).encode()),
    ("a.jsonl", as_jsonl(ROWS)),
]
WORKBOOK, PARQUET = as_xlsx(Notes=[["Read me"]], Data=TABLE), as_parquet([row | {"n": [{"a": "b"}]} for row in ROWS])
BAG = {"name": "sea", "words": ["wave", "coral reef"]}
CONDITION = {"name": "c", "template": "{shop}: {text}", "attributes": [BAG], "selection": {"rank_by": ["sea"]}}
TASK = {"about": "a review", "labels": {"a": "glad", "b": "sad"}, "per_label": {"a": 2, "b": 3}, "vary": {"n": ["x"]}}
JOBS = [
    {"spec": {"prompts": [{"text": "A", "metadata": {"shop": 1}, "conditions": ["c"]}], "conditions": [CONDITION]}},
    {"kind": "train_classifier", "spec": {"name": "n", "examples": ROWS, "class_weights": {"a": 2}}},
    {"kind": "train_vae", "spec": {"name": "n", "examples": ROWS}},
    {"kind": "train_masked_lm", "spec": {"name": "n", "examples": [{"source": "a", "target": "b"}] * 4}},
    {"kind": "embed", "spec": {"prompts": ["A", "B"]}},
    {
        "kind": "build_dataset",
        "spec": {"name": "n", "jobs": ["j"], "splits": {"train": 1}, "filters": {"min_words": 2}},
    },
    {"kind": "synthesize", "spec": TASK | {"examples": ROWS, "test": ROWS, "constraints": {"include": ["sea"]}}},
    *(json.loads((EXAMPLES / name).read_bytes()) for name in ("chat.json", "ablation.json")),
]
ATTRIBUTES = [BAG, {"name": "d", "description": "a joke", "against": ["a fact"]}]
YAMLS = [*(path.read_bytes() for path in sorted(EXAMPLES.glob("*.yaml"))), b"a: &a {k: [1]}\nspec: {<<: [*a], b: *a}"]
PIECES = [
    *(bytes([mark]) for mark in b"\"',;|\t\n\r\0[]{}:<>&*#`\\-=? \xff\xe9"),
    *(text.encode() for text in ("\ufeff", "\u2028", "\\ud800", "\\u0000", "1e999", "NaN", "9" * 30, "null", "text")),
    *(
        b"```\n",
        b"sep=;\n",
        b"<<: ",
        b"&a ",
        b"*a",
        b"!!set ",
        b"!!binary ",
        b"!!int ",
        b"!!bool ",
        b"!!omap ",
        b"---\n",
    ),
    *(b"<c/>", b"<row/>", b'<c r="XFD9"/>', b'<row r="999999"/>', b"<f>1+1</f>", b' t="s"', b' t="d"'),
]
VALUES = [
    *(None, True, 0, -1, 1.5, 1e308, 10**30, "", " ", "a", "é", "e\u0301", "{", "{a}{text}", "[MASK]", "a" * 300),
    *(
        [],
        {},
        [[]],
        [{}],
        [None],
        ["a", "a"],
        {"": 1},
        {"text": None},
        [{"role": "user"}],
        [{"role": [], "content": {}}],
    ),
]
OPTIONS = {
    "header": [True, False],
    "encoding": ["utf-8", "utf-16", "cp1250", "utf-7", "shift_jis", "hex", "undefined"],
    "delimiter": [",", ";", "tab", "none", " ", "\\", "|"],
    "sheet": ["data"],
}
COLUMNS = ["text", "column 2", "label", "prompt.text", "messages.-1.content", "a.0.", "."]


def field_names(model):
    schema = model.model_json_schema()
    return {name for each in (schema, *schema.get("$defs", {}).values()) for name in each.get("properties", ())}


KEYS = sorted(
    {"role", "content", "prompt", "input"}.union(*(field_names(kind_of(job.get("kind")).body) for job in JOBS))
)


def damaged(random, content):
    content = bytearray(content)
    for _ in range(random.randint(1, 4)):
        at = random.randint(0, len(content))
        end = at + random.choice([0, 0, 1, 3, 20])
        piece = random.choice([random.choice(PIECES), random.choice(PIECES), content[at:end], random.randbytes(1), b""])
        content[at:end] = piece * random.choices([1, 2, 40, 5000], [80, 10, 8, 2])[0]
    return bytes(content[:100_000])


def changed(random, data):
    """A copy of JSON-like data with a few values replaced, repeated, added or removed."""
    root = [copy.deepcopy(data)]
    for _ in range(random.randint(1, 3)):
        places, pending = [], [root]
        while pending and len(places) < 500:
            parent = pending.pop()
            places += [(parent, key) for key in (parent if isinstance(parent, dict) else range(len(parent)))]
            pending += [x for x in (parent.values() if isinstance(parent, dict) else parent) if type(x) in (dict, list)]
        (parent, key), (other, other_key) = random.choice(places), random.choice(places)
        value, how = copy.deepcopy(random.choice([random.choice(VALUES), other[other_key]])), random.random()
        if how < 0.15 and parent is not root:
            del parent[key]
        elif how < 0.45 and isinstance(parent, dict):
            parent[random.choice(KEYS)] = value
        elif how < 0.5 and isinstance(parent[key], str | list) and len(json.dumps(parent[key])) < 500:
            parent[key] = parent[key] * random.choice([2, 300])
        else:
            parent[key] = value
    return root[0]


def admit(body, open_file):
    check_plain(body)
    given = body if isinstance(body, dict) else {}
    with spec_files_read(given.get("spec"), kind_of(given.get("kind")).files, open_file):
        job = parse_job(body)
        if isinstance(job.spec, GenerateSpec):
            check_expansion(job.spec)
    job.model_dump_json()


def read_file(random, filename, content):
    options = {key: random.choice(choices) for key, choices in OPTIONS.items() if random.random() < 0.08}
    columns = {"text": random.choice(COLUMNS)} if random.random() < 0.2 else {}
    reference, use = {"id": "a", "columns": columns, **options}, random.randrange(6)
    if use < 2:
        asked = parse(PreviewOptions, options | columns | {"read_as": random.choice(["prompts", "examples", "words"])})
        stored = {"id": "a", "filename": filename, "bytes": 1, "created_at": 0}
        File(**stored, **preview(filename, content, asked)).model_dump_json()
    elif use < 4:
        admit({"spec": {"prompts_file": reference, "conditions": [{"name": "c"}]}}, lambda _: (filename, content))
    elif use < 5:
        kind = random.choice(["train_classifier", "train_vae", "train_masked_lm"])
        admit({"kind": kind, "spec": {"name": "n", "file": reference}}, lambda _: (filename, content))
    else:
        with word_file_read(body := {"name": "n", "file": reference}, lambda _: (filename, content)):
            validate(NewAttribute, body)


def text_file(random, _):
    filename, content = random.choice(TEXT_FILES)
    read_file(random, filename if random.random() < 0.8 else random.choice(TEXT_FILES)[0], damaged(random, content))


def layout(random, _):
    row = random.choice(list(LAYOUTS.values()))[0]
    rows = [row, changed(random, row)]
    random.shuffle(rows)
    read_file(random, random.choice(["a.jsonl", "a.json"]), as_jsonl(rows[: random.randint(1, 2)]))


def export(random, _):
    filename = random.choice([name for name in EXPORTS if not name.endswith(".parquet")])
    rows = EXPORTS[filename]
    read_file(
        random,
        filename,
        damaged(random, rows) if isinstance(rows, bytes) else json.dumps(changed(random, rows)).encode(),
    )


def workbook(random, _):
    saved = io.BytesIO()
    with ZipFile(io.BytesIO(WORKBOOK)) as source, ZipFile(saved, "w", ZIP_DEFLATED) as archive:
        target = random.choice([name for name in source.namelist() if name.startswith("xl/") and "theme" not in name])
        for name in source.namelist():
            content = source.read(name)
            if name == target and random.random() < 0.7:  # between tags, so that it is often still XML
                tags = content.split(b"><")
                tags.insert(random.randrange(1, len(tags)), random.choice(tags[1:] + [b"c/", b'row r="9"/'] * 5))
                content = b"><".join(tags)
            elif name == target:
                content = damaged(random, content)
            archive.writestr(name, content)
    read_file(random, "a.xlsx", saved.getvalue() if random.random() < 0.9 else damaged(random, saved.getvalue()))


def parquet(random, _):
    content = bytearray(PARQUET)
    content[random.randrange(len(content))] = random.randrange(256)
    read_file(random, "a.parquet", bytes(content))


def request(random, _):
    content = json.dumps(changed(random, random.choice(JOBS))).encode()
    admit(read_json(damaged(random, content) if random.random() < 0.1 else content), lambda _: TEXT_FILES[0])


def attribute(random, _):
    parse(NewAttribute, changed(random, random.choice(ATTRIBUTES))).definition(())


def job_file(random, folder):
    (path := Path(folder, "job.yaml")).write_bytes(damaged(random, random.choice(YAMLS)))
    json.dumps(read_job(path))


# Each with its share of the inputs. Parquet is read by a process of its own, which takes a while to start.
TARGETS = {
    text_file: 250,
    layout: 150,
    export: 150,
    request: 300,
    attribute: 40,
    job_file: 80,
    workbook: 29,
    parquet: 1,
}


class TooSlow(BaseException):
    pass


def interrupt(*_):
    raise TooSlow(f"over {CPU_SECONDS} s")


def attempt(target, random, folder):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        target(random, folder)
    except PplmError as error:
        json.dumps(as_failure(error), ensure_ascii=False).encode()
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"seed": 0, "start": 0, "inputs": sys.maxsize, "seconds": 60}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = parser.parse_args()
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    signal.signal(signal.SIGPROF, interrupt)
    counts, places, end = Counter(), set(), time.monotonic() + given.seconds
    with TemporaryDirectory() as folder:
        for number in itertools.islice(itertools.count(given.start), given.inputs):
            random = Random(f"{given.seed}/{number}")
            (target,) = random.choices(list(TARGETS), TARGETS.values())
            try:
                counts[attempt(target, random, folder)] += 1
            except (Exception, TooSlow) as error:
                counts["findings"] += 1
                last = traceback.extract_tb(error.__traceback__)[-1]
                if (place := (target, type(error), last.filename, last.lineno)) not in places:
                    places.add(place)
                    print(f"FINDING in {target.__name__}: --seed {given.seed} --start {number} --inputs 1")
                    print(traceback.format_exc(-4)[-1500:], flush=True)
            if counts.total() % 20_000 == 0:
                print(f"{counts.total():,} inputs so far: {dict(counts)}", flush=True)
            if time.monotonic() > end:
                break
    print(f"{counts.total():,} inputs in {time.process_time():.0f} s of CPU: {dict(counts)}")
    return bool(counts["findings"])


if __name__ == "__main__":
    sys.exit(main())
