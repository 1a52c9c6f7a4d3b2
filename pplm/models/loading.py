"""Loads a backbone, stock or trained, and keeps the latest ones loaded."""

import gc
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self
from weakref import WeakKeyDictionary

import torch

from pplm.errors import WorkerFault
from pplm.models.base import Backbone
from pplm.models.devices import choose_device, choose_dtype
from pplm.models.graphs.static import release_static_caches
from pplm.models.int8.products import has_int8_kernel
from pplm.models.int8.quantization import forget_originals, quantize
from pplm.models.memory import check_fit, is_out_of_memory, release_memory, resident_bytes, too_large, total_memory
from pplm.models.pretrained.adapters import Adapter, merged
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.compatibility import MISMATCHES, Unsteerable
from pplm.models.pretrained.files import load_causal, unsupported_model
from pplm.models.pretrained.folders import Stamp, folder_stamp
from pplm.models.pretrained.general import GeneralBackbone
from pplm.models.trained.loading import trained_backbone
from pplm.spec.resolved import Resolved

_MODELS_KEPT = 2
# Of the memory. Only a GPU says when it has run out, so elsewhere a larger model is unloaded before another loads.
_MAX_IDLE_MODEL_SHARE = 1 / 8
FindTrained = Callable[[str, str], bytes | None]  # by name and revision


class NamesAModel(Protocol):
    model: str
    revision: str | None
    adapter: str | None
    adapter_revision: str | None


def load_backbone(
    name: str,
    revision: str | None,
    device: torch.device,
    dtype: torch.dtype,
    adapter: Adapter | None = None,
    general: bool = False,
) -> Backbone[Any]:
    """The fast backbone of a stock model, or else the general one. general: whether only that will do."""
    fits = partial(check_fit, name, device, dtype)
    model, tokenizer, found = load_causal(name, revision, "auto" if dtype == torch.int8 else dtype, fits)
    if adapter:
        model, tuned = merged(model, adapter)
        adapter = Adapter(adapter.name, tuned)
    model = quantize(model, device) if dtype == torch.int8 else model.to(device)
    if not (backbone := _stock_backbone(model, tokenizer, name, found, general)):
        del model
        gc.collect()
        return load_backbone(name, found, device, dtype, adapter, True)
    forget_originals(model)
    if adapter:
        backbone.provenance = replace(backbone.provenance, adapter=adapter.name, adapter_revision=adapter.revision)
    return backbone


def _stock_backbone(model: Any, tokenizer: Any, name: str, revision: str, general: bool) -> Backbone[Any] | None:
    """None if trying the fast backbone has changed the model, which must then be loaded again."""
    try:
        try:
            return (GeneralBackbone if general else CausalBackbone)(model, tokenizer, name, revision)
        except Unsteerable as error:
            return GeneralBackbone(model, tokenizer, name, revision) if error.is_intact else None
    except MISMATCHES as error:
        if is_out_of_memory(error):
            raise
        raise unsupported_model(name, f"failed on a short text ({type(error).__name__}: {error})") from error


@dataclass(frozen=True)
class _Wanted:
    """A request for a backbone. A revision of None is the current one."""

    name: str
    revision: str | None
    dtype: torch.dtype
    adapter: Adapter | None = None
    general: bool = False

    def stamps(self) -> dict[str, Stamp]:
        return {name: folder_stamp(name) for name in (self.name, *(self.adapter or ())[:1]) if name}


@dataclass(frozen=True, eq=False)
class _Loaded:
    backbone: Backbone[Any]
    asked: _Wanted
    stamps: dict[str, Stamp]
    has_one_dtype: bool

    def answers_to(self, wanted: _Wanted) -> bool:
        asked, has = self.asked, self.backbone.provenance
        adapters = asked.adapter, has.adapter and Adapter(has.adapter, has.adapter_revision)
        return (
            wanted.name == asked.name
            and wanted.revision in (asked.revision, has.model_revision)
            and (wanted.dtype == asked.dtype or self.has_one_dtype)
            and wanted.adapter in adapters
            and wanted.general in (asked.general, has.general_backbone)
        )


class LoadedBackbones:
    """The most recently used backbones on one device."""

    def __init__(self, device: str = "auto", dtype: str = "auto", find_trained: FindTrained | None = None) -> None:
        self._find_trained = find_trained
        self.device = choose_device(device)
        self.dtype, self._is_auto = choose_dtype(dtype, self.device), dtype == "auto"
        self.before_unloading: list[Callable[[], None]] = []  # for whatever holds a backbone to let go of it
        self._loaded: list[_Loaded] = []
        # Those that were unloaded live on for as long as a paused step holds them.
        self._unloaded: WeakKeyDictionary[Backbone[Any], tuple[_Wanted, dict[str, Stamp], bool]] = WeakKeyDictionary()

    def in_dtype(self, dtype: str) -> Self:
        """The same backbones, with another dtype by default."""
        view = copy(self)
        view.dtype, view._is_auto = choose_dtype(dtype, self.device), dtype == "auto"
        return view

    def names(self) -> list[str]:
        return [loaded.backbone.provenance.model for loaded in self._loaded]

    def passes(self) -> int:
        """A count that grows for as long as any of them computes. Another thread may ask."""
        return sum(loaded.backbone.passes for loaded in list(self._loaded))

    def get(
        self, name: str, revision: str | None = None, dtype: str | None = None, adapter: Adapter | None = None
    ) -> Backbone[Any]:
        """A model beside the one that was used last."""
        return self._get(_Wanted(name, revision, self._dtype(dtype), adapter), is_alone=False)

    def for_spec(self, spec: NamesAModel, is_exact: bool = False, general: bool = False) -> Backbone[Any]:
        """The backbone to begin a job on. is_exact: whether `auto` must not take int8, where that is faster."""
        dtype = torch.int8 if self._is_auto and not is_exact and has_int8_kernel(self.device) else self.dtype
        adapter = Adapter(spec.adapter, spec.adapter_revision) if spec.adapter else None
        return self._get(_Wanted(spec.model, spec.revision, dtype, adapter, general))

    def pinned(self, resolved: Resolved) -> Backbone[Any]:
        """The backbone that a job began on."""
        adapter = Adapter(resolved["adapter"], resolved["adapter_revision"]) if "adapter" in resolved else None
        dtype, general = self._dtype(resolved["dtype"]), resolved.get("general_backbone", False)
        try:
            backbone = self._get(_Wanted(resolved["model"], resolved["model_revision"], dtype, adapter, general))
        except WorkerFault as error:
            if error.code != "out_of_memory" or dtype.itemsize <= self.dtype.itemsize:
                raise
            cause = f"The job began in {resolved['dtype']}, in which {resolved['model']} does not fit this worker"
            raise WorkerFault(f"{cause}. Submit it again to begin in this worker's PPLM_DTYPE.", error.code) from error
        if self.device.type == "cuda" and self._loaded[1:]:
            total, held = total_memory(self.device), sum(resident_bytes(each.backbone, False) for each in self._loaded)
            if held + resolved.get("batch_bytes", total / 2) > total:
                self._unload(self._loaded[1:])
        return backbone

    def _dtype(self, name: str | None) -> torch.dtype:
        return choose_dtype(name, self.device) if name else self.dtype

    def _get(self, wanted: _Wanted, is_alone: bool = True) -> Backbone[Any]:
        """is_alone: whether no other backbone is in use."""
        stamps = wanted.stamps()
        for backbone in [each for each, rest in self._unloaded.items() if _Loaded(each, *rest).answers_to(wanted)]:
            if (rest := self._unloaded.pop(backbone))[1] == stamps:
                self._loaded.append(_Loaded(backbone, *rest))
        # Weights are mapped from their files, so a model whose folder has changed is not even the old one for sure.
        self._unload([each for each in self._loaded if any(each.stamps.get(n, s) != s for n, s in stamps.items())])
        matches = [each.answers_to(wanted) for each in self._loaded]
        if any(matches):
            self._loaded.insert(0, self._loaded.pop(matches.index(True)))
            return self._loaded[0].backbone
        self._unload(self._loaded[_MODELS_KEPT - 1 :])
        if is_alone and self.device.type != "cuda":
            most = _MAX_IDLE_MODEL_SHARE * total_memory(self.device)
            self._unload([each for each in self._loaded if each.backbone.weight_bytes > most])
        release_static_caches()
        while not (loaded := self._load(wanted, stamps)):
            release_memory(self.device)
            if not self._loaded:
                raise too_large(wanted.name, self.device, wanted.dtype)
            self._unload(list(self._loaded))
        self._loaded.insert(0, loaded)
        return loaded.backbone

    def _load(self, wanted: _Wanted, stamps: dict[str, Stamp]) -> _Loaded | None:
        """The backbone, or None if memory ran out."""
        name, revision = wanted.name, wanted.revision
        try:
            if revision and self._find_trained and (content := self._find_trained(name, revision)):
                return _Loaded(trained_backbone(content, name, revision, self.device), wanted, stamps, True)
            backbone = load_backbone(name, revision, self.device, wanted.dtype, wanted.adapter, wanted.general)
            return _Loaded(backbone, wanted, stamps, False)
        except (MemoryError, OSError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return None

    def _unload(self, unwanted: list[_Loaded]) -> None:
        if unwanted:
            for let_go in self.before_unloading:
                let_go()
            self._unloaded.update({each.backbone: (each.asked, each.stamps, each.has_one_dtype) for each in unwanted})
            while unwanted:
                self._loaded.remove(unwanted.pop())
            release_memory(self.device)
