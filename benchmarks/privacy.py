"""Plants personal details in a task's real texts, makes a dataset, and looks for them in every file that can leave.

The names and sentences are model-written, and the numbers are random.
"""

import argparse
import io
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from zipfile import ZipFile

import pyarrow.parquet as parquet

import pplm

_NAMES = """\
Ingrid Halvorsen, Kwabena Asante, Siobhan Gallagher, Mateusz Kowalczyk, Priyanka Venkataraman, Thaddeus Blackwood,
Yusuf Demirtas, Lucinda Fairweather, Chinedu Obiora, Esperanza Villalobos, Matthias Brandstetter, Noor Haddad,
Callum Fitzgerald, Anneliese Vermeulen, Takumi Hasegawa, Rosalba Ferrante, Desmond Achterberg, Thuy Pham,
Gwendolyn Prescott, Olumide Adeyemi, Sarah Whitlock, James Pemberton, Maria Castellanos, David Rosenthal,
fatima chaudhry, leon marchetti, BEATRIX OYELARAN, Zoë Lindqvist, Екатерина Белозёрова, Тимур Галиев, 欧阳明慧, 陈志远,
高橋由美子, 박서준, ليلى المنصوري, Νίκος Αλεξόπουλος, יעל רוזנברג, अनिल देशपांडे, สมศักดิ์ วงศ์ไทย, Արամ Պետրոսյան"""
_STREETS = "Alderbrook Tannery Quillon Marlowe Hazelmere Foxglove Wrenfield Kestrel Larkspur Pennywell"
_ADDRESSES = (
    "{n} {street} Road, Leeds",
    "Flat {n}, {street} House, Bristol",
    "{n} {street} Avenue",
    "{n} {street} Wynd",
)
_TASK = {
    "about": "a short message from a customer to an online shop's support team",
    "labels": {
        "delivery": "their order is late or has not arrived",
        "damaged": "the item they received is damaged or broken",
        "billing": "they were charged the wrong amount",
        "account": "they cannot log in to their account",
    },
}
_COMPLAINTS = (
    ("My parcel is a week late", "Nothing has come yet", "Tracking stopped on Monday", "Where is my lamp"),
    ("The vase came in pieces", "The screen is cracked", "My kettle leaks", "One chair leg was snapped"),
    ("I was billed twice", "You took more than the price", "My coupon was ignored", "The total is wrong"),
    ("My password is refused", "I am locked out", "The reset link has expired", "No sign-in code arrives"),
)
_FORMS = (
    "{name} here. {complaint}. I live at {address}, my number is {phone} and I paid from {number}. Write to {email}.",
    "{complaint}! Ref {number}, for {address}. Ring {phone} or mail {email}. Thanks, {name}",
    "Hello, I am writing for {name} ({email}, {phone}) of {address}. {complaint}. It is on {number}.",
    "{complaint}. {name}, {address}, {phone}, {email}, {number}",
    "{complaint}, and {name} wants a call on {phone}. The details you hold are {number}, {email} and {address}.",
)
_PHONES = ("07### ######", "+44 20 #### ####", "(###) ###-####", "###.###.####")
_NUMBERS = ("########", "4### #### #### ####", "GB## NWBK #### #### #### ##", "AC-#######")


def planted(seed: int) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Forty examples, each with its five details."""
    draw, labels = Random(seed), list(_TASK["labels"])

    def digits(shapes: Sequence[str]) -> str:
        return re.sub("#", lambda _: str(draw.randrange(10)), draw.choice(shapes))

    names = re.split(r",\s", _NAMES)
    for at, name in enumerate(draw.sample(names, len(names))):
        street, mailbox = draw.choice(_STREETS.split()), name.split()[-1].lower() if name.isascii() else "user"
        details = {
            "name": name,
            "address": draw.choice(_ADDRESSES).format(n=at + 11, street=street),
            "email": f"{mailbox}{draw.randrange(10, 100)}@postbox.example",
            "phone": digits(_PHONES),
            "number": digits(_NUMBERS),
        }
        text = draw.choice(_FORMS).format(complaint=draw.choice(_COMPLAINTS[at % 4]), **details)
        yield {"text": text, "label": labels[at % 4]}, details


def is_in(kind: str, detail: str, text: str) -> bool:
    """Whether a text holds the detail or a telling part: either name, the street, the mailbox, or the digits."""
    if kind in ("phone", "number"):
        return re.sub(r"\D", "", detail)[-8:] in re.sub(r"[ ().-]", "", text)
    streets = [each for each in _STREETS.split() if each in detail]
    parts = {"name": detail.split(), "address": streets, "email": [detail.partition("@")[0]]}[kind]
    return any(re.search(rf"(?<![a-z]){re.escape(each)}(?![a-z])", text, re.IGNORECASE) for each in parts)


def _as_text(name: str, content: bytes) -> str:
    if name.endswith(".zip"):
        with ZipFile(io.BytesIO(content)) as folder:
            return "\n".join(_as_text(each, folder.read(each)) for each in folder.namelist())
    if name.endswith(".parquet"):
        return "\n".join(
            str(each) for row in parquet.read_table(io.BytesIO(content)).to_pylist() for each in row.values()
        )
    return content.decode(errors="replace")  # since the classifier is binary


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-mask", dest="mask", action="store_false")
    parser.add_argument("--texts", action="store_true", help="give 200 texts with no labels, so the cache is fitted")
    options = parser.parse_args(arguments)
    seeds = range(options.seed, options.seed + (5 if options.texts else 1))
    examples, details = zip(*(each for seed in seeds for each in planted(seed)), strict=True)
    real = {"texts": [each["text"] for each in examples]} if options.texts else {"examples": list(examples)}
    start = time.process_time()
    asked = real | {"per_label": options.rows // 4, "seed": options.seed, "mask": options.mask}
    dataset = pplm.synthesize(_TASK | asked)
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            Path(folder, f"dataset.{form}") for form in ("jsonl", "csv", "parquet", "zip")
        ]  # a push sends the last
        for path in paths:
            dataset.save(path)
        written = "\n".join(_as_text(path.name, path.read_bytes()) for path in paths)
    every = [each for own in details for each in own.items()]
    leaked = [(kind, detail) for kind, detail in every if is_in(kind, detail, written)]
    rows = [row.text for row in dataset if any(is_in(kind, detail, row.text) for kind, detail in leaked)]
    print(*(f"{row.label}: {row.text}" for row in dataset.rows[:20]), sep="\n")
    print(f"{len(leaked)} of {len(every)} details left, in {len(rows)} of {len(dataset)} rows")
    print(*leaked, *rows[:5], sep="\n")
    print(dataset.report["privacy"], dataset.report["removed"], f"{time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
