"""`pplm.load_classifier`: a dataset's classifier, with no server."""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import sklearn  # noqa: F401 (now, while `pplm` watches what imports do to the environment)
from safetensors import SafetensorError

from pplm.datasets.classifier import CONFIG, FORMAT, WEIGHTS, Array, Model
from pplm.errors import invalid, quoted
from pplm.spec.known_models import ENCODERS

if TYPE_CHECKING:
    from pplm.models.encoder import Encoder

_TEXTS_A_BATCH = 2_000


class Classifier:
    def __init__(self, model: Model, device: str) -> None:
        self._model, self._device, self.labels = model, device, model.labels

    def __repr__(self) -> str:
        return f"<Classifier of {self.labels}>"

    def predict(self, texts: Iterable[str]) -> list[str]:
        """Each text's likeliest label."""
        return [self.labels[at] for at in self.predict_proba(texts).argmax(1)]

    def predict_proba(self, texts: Iterable[str]) -> Array:
        """A row for each text, with a probability for each of `labels`."""
        if isinstance(texts, str):
            raise invalid("texts", "is one string. Give a list of them, such as [text].")
        texts, batches = list(texts), [np.zeros((0, len(self.labels)))]
        if (at := next((at for at, text in enumerate(texts) if not isinstance(text, str)), None)) is not None:
            raise invalid(f"texts[{at}]", f"is a {type(texts[at]).__name__}. Give a string, or remove it.")
        for start in range(0, len(texts), _TEXTS_A_BATCH):
            batch = texts[start : start + _TEXTS_A_BATCH]
            batches.append(self._model.probabilities(batch, self._encoder.embed(batch) if self._encoder else None))
        return np.concatenate(batches)

    @cached_property
    def _encoder(self) -> "Encoder | None":
        if not (named := self._model.encoder):
            return None
        from pplm.models.devices import choose_device  # since torch takes seconds to import
        from pplm.models.encoder import Encoder

        return Encoder(named["name"], named["revision"], choose_device(self._device))


def load_classifier(path: str | os.PathLike[str], *, device: str = "auto") -> Classifier:
    """The classifier in an exported zip file or folder."""
    place, fix = str(path), "Give a dataset's folder, or the zip file that `pplm export --format classifier` wrote."
    try:
        with ExitStack() as opened:
            root = Path(path) if Path(path).is_dir() else zipfile.Path(opened.enter_context(zipfile.ZipFile(path)))
            config = json.loads((root / CONFIG).read_bytes())
            if config["format"] > FORMAT or (config["encoder"] and config["encoder"]["name"] not in ENCODERS):
                raise invalid(place, "holds a classifier from a later release. Upgrade pplm.")
            return Classifier(Model.from_files(config, (root / WEIGHTS).read_bytes()), device)
    except (OSError, KeyError, TypeError, json.JSONDecodeError, SafetensorError, zipfile.BadZipFile) as error:
        raise invalid(place, f"holds no whole classifier ({quoted(str(error))}). {fix}") from error
