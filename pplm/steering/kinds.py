"""The registry of the kinds of attribute: how each definition becomes a model, and what `adaptive` steers by.

To add a kind, name its definition in `pplm.spec.attributes.references.KINDS`, and its model and guide here.
"""

from collections.abc import Callable
from typing import Any

from pplm.steering.attribute import AttributeModel, JobContext
from pplm.steering.bag.away import AwayFromBag
from pplm.steering.bag.cued import CuedBag
from pplm.steering.bag.model import Bag
from pplm.steering.bag.toward import TowardBag
from pplm.steering.described.guide import ContrastGuide
from pplm.steering.described.model import Described, load_described
from pplm.steering.guides.base import Guide
from pplm.steering.head.guide import HeadGuide, ReplyContrast
from pplm.steering.head.loading import load_fitted_head, load_head
from pplm.steering.head.model import Head
from pplm.steering.sequence import Term
from pplm.steering.style.guide import StyleGuide
from pplm.steering.style.model import Style, load_style

# By the definition's `kind`.
LOADERS: dict[str, Callable[[Any, JobContext], AttributeModel]] = {
    "bag": lambda bag, job: Bag(job.backbone, bag.words),
    "head": load_head,
    "examples": load_fitted_head,
    "described": load_described,
    "style": load_style,
}
# Each takes the model, and whether to steer toward it.
GUIDES: dict[type[AttributeModel], Callable[[Any, bool], list[type[Guide]]]] = {
    Bag: lambda bag, toward: [(CuedBag if bag.is_cued else TowardBag) if toward else AwayFromBag],
    Head: lambda head, _: [HeadGuide, ReplyContrast] if head.described else [HeadGuide],
    Described: lambda *_: [ContrastGuide],
    Style: lambda *_: [StyleGuide],
}


def guides_of(term: Term) -> list[type[Guide]]:
    return GUIDES[type(term.model)](term.model, term.pull > 0)
