"""The schema. A change here needs a migration in `migrations/`."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
)


class Utc(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no time zone, and PostgreSQL answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def _job_number() -> Column[int]:
    return Column("job_number", ForeignKey("jobs.number", ondelete="CASCADE"), primary_key=True)


jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("name", Text),
    Column("metadata", JSON, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("model", Text),  # the one that a worker must serve; null if any worker will do
    Column("device_type", Text),  # pinned by Prepare
    Column("total", Integer, nullable=False),
    Column("done", Integer, nullable=False),  # also numbers the samples in commit order
    Column("tokens", BigInteger, nullable=False),
    Column("work_seconds", Double, nullable=False),
    Column("created_at", Utc, nullable=False),
    Column("started_at", Utc),
    Column("served_at", Utc),  # null puts the job first in line
    Column("expected_at", Utc),
    Column("finished_at", Utc),
    Column("cancel_requested_at", Utc),
    Column("error", JSON(none_as_null=True)),
    Column("warnings", JSON, nullable=False),
    Column("resolved", JSON, nullable=False),
    Column("result", JSON(none_as_null=True)),
    Column("webhook", Text),
    Column("retries", Integer, nullable=False, server_default="0"),  # since it last completed a step
    Column("retried_at", Utc),
    Column("curve", JSON(none_as_null=True)),  # of a generator's training
    Column("shares_batch", Boolean, nullable=False, server_default=false()),  # with other such jobs for its model
    Column("streams", Boolean, nullable=False, server_default=false()),  # so that its chunks store their `texts`
    Column("retention", Text),  # of an OpenAI request's job: answer or day; null keeps it until it is deleted
    Column("in_batch", Boolean, nullable=False, server_default=false()),  # of the OpenAI endpoint
    Index("ix_jobs_status", "status", "number"),
    Index("ix_jobs_retention", "retention", "finished_at"),
    sqlite_autoincrement=True,
)

# Apart from the job's row, so that polling costs the same however large these are.
job_inputs = Table(
    "job_inputs",
    metadata,
    _job_number(),
    Column("spec", Text, nullable=False),  # JSON
    Column("attributes", JSON, nullable=False),  # by key: version, label, name, and a bag's words or a built-in head
)

# A job's leased steps: Prepare, its chunks of work, and Finish.
chunks = Table(
    "chunks",
    metadata,
    _job_number(),
    Column("number", Integer, primary_key=True),
    Column("phase", Text, nullable=False),
    Column("ranges", JSON, nullable=False),
    Column("state", Text, nullable=False),  # pending, leased or done
    Column("attempts", Integer, nullable=False),  # that ended in an error or an expired lease
    Column("not_before", Utc),
    Column("token", Text),
    Column("worker", Text),
    Column("expires_at", Utc),
    Column("claimed_at", Utc),
    Column("texts", JSON(none_as_null=True)),  # so far, by sample index, while it is leased
    Index("ix_chunks_next", "job_number", "state", "attempts", "number"),
    Index("ix_chunks_expiry", "expires_at"),
)

samples = Table(
    "samples",
    metadata,
    _job_number(),
    Column("index", Integer, primary_key=True),
    Column("sequence", Integer, nullable=False),  # commit order, from 1
    Column("prompt_index", Integer, nullable=False),
    Column("prompt_id", Text, nullable=False),
    Column("prompt", Text, nullable=False),
    Column("condition", Text, nullable=False),
    Column("sample_index", Integer, nullable=False),
    Column("completion", JSON, nullable=False),  # a JSON string, since a model can emit NUL and text refuses it
    Column("token_ids", JSON, nullable=False),
    Column("finish_reason", Text, nullable=False),
    Column("accepted", Boolean, nullable=False),
    Column("metadata", JSON, nullable=False),
    Column("perplexity", Double),
    Column("distinct", Double),
    Column("attribute_scores", JSON, nullable=False),
    Column("embedding", JSON(none_as_null=True)),
    Column("neighbours", JSON(none_as_null=True)),
    Column("prompt_tokens", Integer),
    Column("logprobs", JSON(none_as_null=True)),
    Column("reasoning", Text),
    UniqueConstraint("job_number", "sequence"),
)

# A version never changes, so a job pins one by its number.
attributes = Table(
    "attributes",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("model", Text),
    Column("labels", JSON, nullable=False),
    Column("content", LargeBinary, nullable=False),  # a bag's words as JSON; a head as safetensors
    Column("created_at", Utc, nullable=False),
    Column("metrics", JSON(none_as_null=True)),  # of a trained head
    Column("deleted_at", Utc),  # the row stays for the jobs that pin it, and so that its number is never used again
)

# What the chunks of a job have stored for its later steps. They go when it succeeds.
checkpoints = Table(
    "checkpoints",
    metadata,
    _job_number(),
    Column("chunk", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),  # a classifier's features, or a synthesizer's record
)

# One for each time that a job with a webhook has ended.
webhook_calls = Table(
    "webhook_calls",
    metadata,
    _job_number(),
    Column("number", Integer, primary_key=True),
    Column("body", Text, nullable=False),
    Column("status", Text, nullable=False),  # pending, delivered or failed
    Column("attempts", Integer, nullable=False),
    Column("due_at", Utc),  # while it is pending
    Column("error", Text),
    Index("ix_webhook_calls_due", "due_at"),
)

workers = Table(
    "workers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("models", JSON, nullable=False),
    Column("device", Text, nullable=False),
    Column("device_name", Text, nullable=False),
    Column("threads", Integer, nullable=False),
    Column("version", Text, nullable=False),
    Column("seen_at", Utc, nullable=False),
    Column("expires_at", Utc, nullable=False),
    Column("dtype", Text),  # this and the rest are null for a worker of a release from before them
    Column("memory_bytes", BigInteger),
    Column("folders", JSON),
    Column("started_at", Utc),
)

# A worker's latest fault on a job. It goes when that worker completes a step of the job.
declines = Table(
    "declines",
    metadata,
    _job_number(),
    Column("worker", Text, primary_key=True),
    Column("error", JSON, nullable=False),
    Column("failures", Integer, nullable=False),  # 0 for a fault that passes by itself
    Column("retry_at", Utc, nullable=False),
)

files = Table(
    "files",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("filename", Text, nullable=False),
    Column("about", JSON, nullable=False),  # its size, and what was read from it
    Column("created_at", Utc, nullable=False),
    Column("content", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# Of the OpenAI endpoint.
batches = Table(
    "batches",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("about", JSON, nullable=False),
    Column("jobs", JSON, nullable=False),  # each one's id, model and number of requests
    Column("created_at", Utc, nullable=False),
    Column("refused", JSON, nullable=False),  # the requests that no job took
    Column("idempotency_key", Text),
    Column("request_digest", Text),
    Index("ix_batches_idempotency_key", "idempotency_key", unique=True),
    sqlite_autoincrement=True,
)

# The lines of a batch that its job leaves out, since the model cannot take their prompts.
refused_lines = Table(
    "refused_lines",
    metadata,
    _job_number(),
    Column("line", Integer, primary_key=True),
    Column("message", JSON, nullable=False),
)

# The jobs that a build reads. No key holds them: one may be deleted while the build is failed or cancelled.
job_sources = Table(
    "job_sources",
    metadata,
    _job_number(),
    Column("position", Integer, primary_key=True),
    Column("source_id", Text, nullable=False),
    Column("round", Integer, nullable=False),  # of top-ups; 0 for a job that the user named
    Index("ix_job_sources_source", "source_id"),
)

datasets = Table(
    "datasets",
    metadata,
    _job_number(),  # of its build
    Column("id", Text, nullable=False, unique=True),
    Column("about", JSON, nullable=False),
    Column("created_at", Utc, nullable=False),
)

# A dataset's rows. They are written before the dataset, which is what makes them visible.
dataset_rows = Table(
    "dataset_rows",
    metadata,
    _job_number(),
    Column("number", Integer, primary_key=True),  # its id, and its place in the order
    Column("split", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("suggested", Text),  # null if its doubt was not measured
    Column("doubt", Double, nullable=False),
    Column("perplexity", Double),
    Column("length", Integer, nullable=False),
    Column("folded", Text, nullable=False),  # its text as a search reads it
    Column("content", Text, nullable=False),  # the whole row as JSON
    Index("ix_dataset_rows_doubt", "job_number", "doubt", "number", "label", "split"),
)

# What a review has decided of a row. `label`, `text` and `folded` are null unless they differ from the row's.
dataset_decisions = Table(
    "dataset_decisions",
    metadata,
    _job_number(),
    Column("number", Integer, primary_key=True),
    Column("status", Text, nullable=False),  # kept or rejected
    Column("label", Text),
    Column("text", Text),
    Column("folded", Text),
    Column("decided_by", Text),  # a digest of the caller; null if it was carried over from the version before
)

# A file too large for one transaction: a checkpoint, a job's embeddings or a trained model.
blobs = Table(
    "blobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("job_number", ForeignKey("jobs.number", ondelete="CASCADE")),  # null once it is a model's
    Column("sha256", Text, nullable=False),
    Column("state", Text, nullable=False),  # partial, whole or discarded
    Index("ix_blobs_job", "job_number"),
    sqlite_autoincrement=True,
)

blob_parts = Table(
    "blob_parts",
    metadata,
    Column("blob_number", ForeignKey("blobs.number", ondelete="CASCADE"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# Trained generators. A version never changes, and outlives the job that made it.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("revision", Text, nullable=False),
    Column("blob_number", ForeignKey("blobs.number"), nullable=False),
    Column("facts", JSON, nullable=False),
    Column("metrics", JSON, nullable=False),
    Column("created_at", Utc, nullable=False),
)
