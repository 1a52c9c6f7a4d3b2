"""What a job can leave behind besides its samples. Each is stored in the transaction that ends the job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pplm.datasets.building import Built
from pplm.spec.attributes.base import Definition
from pplm.spec.datasets.review import Decision


@dataclass(frozen=True)
class NewAttribute:
    name: str
    definition: Definition


@dataclass(frozen=True)
class NewGenerator:
    name: str
    weights: bytes
    facts: Mapping[str, Any]


@dataclass(frozen=True)
class NewDataset:
    built: Built
    about: Mapping[str, Any]  # the fields of its Dataset
    embeddings: bytes | None = None  # of a `label` job's texts, which stay with the job
    parent: str | None = None  # the version before
    decisions: Sequence[Decision] = ()  # on the parent, that it was made with
    renamed: Mapping[str, str] = field(default_factory=dict)  # its names for the parent's labels


Product = NewAttribute | NewGenerator | NewDataset
