"""The kinds of job by name, and a submitted body as one of them."""

from typing import Any

from pplm.errors import invalid, quoted, suggest
from pplm.jobs.build_dataset.spec import BuildDataset
from pplm.jobs.embed.spec import Embed
from pplm.jobs.generate.spec import Generate
from pplm.jobs.kind import Kind
from pplm.jobs.label.spec import LabelTexts
from pplm.jobs.predict.spec import Predict
from pplm.jobs.revise_dataset.spec import ReviseDataset
from pplm.jobs.synthesize.spec import Synthesize
from pplm.jobs.train_classifier.spec import TrainClassifier
from pplm.jobs.train_generator.spec import TrainMaskedLm, TrainVae
from pplm.jobs.train_style.spec import TrainStyle
from pplm.spec.job import Submitted
from pplm.spec.parsing import validate

DEFAULT_KIND = "generate"
KINDS: dict[str, Kind[Any]] = {
    "generate": Generate(),
    "train_classifier": TrainClassifier(),
    "build_dataset": BuildDataset(),
    "train_vae": TrainVae(),
    "train_masked_lm": TrainMaskedLm(),
    "embed": Embed(),
    "synthesize": Synthesize(),
    "label": LabelTexts(),
    "train_style": TrainStyle(),
    "revise_dataset": ReviseDataset(),
    "predict": Predict(),
}


def kind_of(name: Any) -> Kind[Any]:
    """The kind that a job or an unchecked body names. One that only a later release knows gets the defaults."""
    return KINDS.get(str(name or DEFAULT_KIND)) or Kind()


def spec_type(kind: Kind[Any]) -> Any:
    return kind.body.model_fields["spec"].annotation


def parse_job(body: Any) -> Submitted:
    """A body that has passed `check_plain`, checked as its kind."""
    name, spec = (body.get("kind"), body.get("spec")) if isinstance(body, dict) else (None, None)
    if name is None and isinstance(spec, dict):
        _refuse_forgotten_kind(spec)
    if name is not None and str(name) not in KINDS:
        raise invalid("kind", f"{quoted(str(name))} is no kind of job. {suggest(str(name), KINDS)}")
    return validate(kind_of(name).body, body)


def _refuse_forgotten_kind(spec: dict[str, Any]) -> None:
    """Names the kinds that know more of the spec's fields than the default kind does."""
    known = {name: [key for key in spec if key in spec_type(kind).model_fields] for name, kind in KINDS.items()}
    most = max(map(len, known.values()))
    if len(known[DEFAULT_KIND]) < most:
        meant = [name for name, fields in known.items() if len(fields) == most]
        foreign = " or ".join(key for key in known[meant[0]] if key not in known[DEFAULT_KIND])
        fix = f'Add "kind": {" or ".join(map(quoted, meant))}.'
        raise invalid("kind", f"is {quoted(DEFAULT_KIND)} by default, which takes no {foreign}. {fix}")
