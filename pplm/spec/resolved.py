"""A job's provenance: what was chosen for it at submission and in its Prepare step."""

from typing import Any, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict


@with_config(ConfigDict(extra="allow"))
class ResolvedFile(TypedDict):
    """An uploaded file as a job read it."""

    id: str
    filename: str
    sheet: str | None
    columns: dict[str, str]
    encoding: NotRequired[str | None]
    delimiter: NotRequired[str | None]


class RemoteStyle(TypedDict):
    """What a first request showed of a remote model."""

    is_strict: bool  # its server refuses the fields that those of open models add
    thinks: bool  # unasked, so that a reply needs more tokens


@with_config(ConfigDict(extra="allow"))
class Resolved(TypedDict, total=False):
    """What is needed to repeat a job. It has the keys that apply to its kind and to how far it has come."""

    # From submission.
    seed: int
    model: str
    model_version: int  # of a trained model
    attributes: dict[str, dict[str, Any]]  # by key: `version`, `sha256`, and a head's `model`
    task: str
    base: str  # this and the next two are the pretrained models that a training starts from
    encoder: str
    decoder: str
    file: ResolvedFile
    test_file: ResolvedFile
    texts_file: ResolvedFile
    dataset: str  # that a revision reads
    extends: str  # the dataset that it grows
    follows_review: bool  # its decisions were the stored ones, so it takes along those made while it runs
    preview_of: int  # the whole job's samples

    # From Prepare.
    model_revision: str | None
    adapter: str
    adapter_revision: str
    general_backbone: bool  # only if the model runs on its own cache
    encoder_revision: str | None
    decoder_revision: str | None
    language: str  # of a task
    fitted_cache: bool  # whether a task's real texts are fitted, rather than shown in its prompts
    device: str
    device_name: str
    dtype: str
    threads: int
    versions: dict[str, str]  # of the libraries
    batch_size: int
    batch_bytes: int  # roughly
    thinks: bool  # only if its samples may have `reasoning`
    remote_style: RemoteStyle
    trial_tokens: dict[str, int]  # of the request that showed it

    # Worked out when the job is read.
    tokens_per_second: float
    projected_seconds: float  # of the whole job, for a preview
    projected_workers: int  # that would share it
