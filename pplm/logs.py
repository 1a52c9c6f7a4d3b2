"""Log lines, as JSON or text, that name the job which they are about."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from pythonjsonlogger.json import JsonFormatter

_TEXT_FIELDS = ("job_id", "phase", "chunk")
_fields: ContextVar[Mapping[str, object]] = ContextVar("log_fields", default=MappingProxyType({}))


@contextmanager
def about(**fields: object) -> Iterator[None]:
    """Give these fields to whatever this thread logs meanwhile, a library's lines too."""
    outer = _fields.set({**_fields.get(), **fields})
    try:
        yield
    finally:
        _fields.reset(outer)


def set_up_logging(level: int, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_add_fields)
    if as_json:
        names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(JsonFormatter(["levelname", "name", "message"], rename_fields=names, timestamp="time"))
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(as_json)
    for package in ("pplm", "pplm_api", "pplm_workers"):
        logging.getLogger(package).setLevel(level)


def _add_fields(record: logging.LogRecord) -> bool:
    for name, value in _fields.get().items():
        vars(record).setdefault(name, value)
    return True


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f" {name}={getattr(record, name)}" for name in _TEXT_FIELDS if hasattr(record, name))
        return super().formatMessage(record) + "".join(fields)
