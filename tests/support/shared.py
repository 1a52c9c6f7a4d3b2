"""The optional folder of reference outputs and public data beside the checkout."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"


def shared_text(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return (SHARED / path).read_text("utf-8")


def shared_json(path):
    return json.loads(shared_text(path))
