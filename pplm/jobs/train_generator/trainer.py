"""The training loop of every generator. A step depends on the seed and its number alone, so a run can stop anywhere."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from random import Random
from statistics import fmean
from typing import Any, Self

import safetensors.torch
import torch
from transformers import PreTrainedModel

from pplm.errors import PplmError, WorkerFault
from pplm.jobs.train_generator.masked import MaskedLmObjective, new_masked_lm
from pplm.jobs.train_generator.muon import Muon
from pplm.jobs.train_generator.objective import Objective
from pplm.jobs.train_generator.spec import TrainingSpec, VaeSpec
from pplm.jobs.train_generator.tuned_vae import TunedObjective
from pplm.jobs.train_generator.tuned_vae_start import new_tuned_vae
from pplm.jobs.train_generator.vae import VaeObjective
from pplm.jobs.train_generator.vae_start import new_vae
from pplm.models.memory import is_out_of_memory
from pplm.models.trained.format import Network, as_tensor, from_tensor
from pplm.models.trained.loading import load_network

_WARM_UP = 0.06  # of the steps
_CURVE_POINTS = 20
_CURVE_EXAMPLES = 128
_OVERFITTING = 1.1  # times the lowest held-out loss


def _design(spec: TrainingSpec) -> tuple[Callable[[Any], Network], Callable[[Any, Any], Objective[Any, Any]]]:
    """What makes the network before its first step, and the objective that trains it."""
    if not isinstance(spec, VaeSpec):
        return new_masked_lm, MaskedLmObjective
    return (new_tuned_vae, TunedObjective) if spec.has_fixed_encoder else (new_vae, VaeObjective)


def working_dtype(device: torch.device) -> torch.dtype:
    """The matrix products' dtype: bfloat16 where the hardware has it. The weights are always float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


class Run:
    """A training in progress: the network, its optimizers and the curve so far."""

    def __init__(self, objective: Objective[Any, Any], device: torch.device) -> None:
        self.objective, self.spec, self._device = objective, objective.spec, device
        self.network = objective.network.to(device)
        self.step = 0
        self.curve: list[dict[str, float]] = []
        self._losses: list[float] = []  # since the curve's last point
        self._weights = {name: each for name, each in self.network.named_parameters() if each.requires_grad}
        matrices = objective.fresh_matrices()
        taken = set(matrices)
        others = [each for each in self._weights.values() if each not in taken]
        self._optimizers = (
            torch.optim.AdamW(others, betas=(0.9, 0.98), fused=device.type != "mps"),
            Muon(matrices, working_dtype(device)),
        )
        self._epoch = lru_cache(2)(objective.epoch)
        if device.type == "cpu":
            # The fused kernel's backward pass is several times slower there.
            for model in self.network.children():
                if isinstance(model, PreTrainedModel):
                    model.set_attn_implementation("eager")

    @classmethod
    def begin(cls, spec: TrainingSpec, device: torch.device) -> Self:
        new_network, objective = _design(spec)
        with torch.random.fork_rng([]):
            torch.manual_seed(spec.seed)
            return cls(objective(new_network(spec), spec), device)

    @classmethod
    def resume(cls, spec: TrainingSpec, device: torch.device, checkpoint: bytes) -> Self:
        tensors, (_, objective) = safetensors.torch.load(checkpoint), _design(spec)
        run = cls(objective(load_network(tensors), spec), device)
        run.step, run.curve, run._losses = from_tensor(tensors["run"])
        owners = {weight: each for each in run._optimizers for weight in each.param_groups[0]["params"]}
        for key, value in tensors.items():
            if "/" in key:
                moment, name = key.split("/")
                weight = run._weights[name]
                owners[weight].state[weight][moment] = value.to(device, copy=True)
        return run

    def checkpoint(self) -> bytes:
        moments = {
            f"{moment}/{name}": value
            for optimizer in self._optimizers
            for name, weight in self._weights.items()
            for moment, value in optimizer.state.get(weight, {}).items()
        }
        content: bytes = self.network.to_bytes({**moments, "run": as_tensor([self.step, self.curve, self._losses])})
        return content

    def advance(self, seconds: float = math.inf, raise_if_cancelled: Callable[[], None] = lambda: None) -> None:
        """Train for at least one step, and more until the time is up or the run is over."""
        end, first = time.monotonic() + seconds, self.step
        while self.step < self.spec.steps and (self.step == first or time.monotonic() < end):
            with self._seeded(str(self.step), training=True) as random:
                for frozen in self.objective.extra_updates(self.step):
                    raise_if_cancelled()
                    self._update(self._batch(random.randrange(self.spec.steps)), frozen)
                raise_if_cancelled()
                self._losses.append(self._update(self._batch(self.step)))
            self.step += 1
            if self.step % math.ceil(self.spec.steps / _CURVE_POINTS) == 0 or self.step == self.spec.steps:
                self._add_point(raise_if_cancelled)

    def report(self, raise_if_cancelled: Callable[[], None] = lambda: None) -> tuple[dict[str, Any], list[str]]:
        with self._seeded("report", training=False):
            result, warnings = self.objective.report(raise_if_cancelled)
        best = min(self.curve, key=self.objective.held_out_loss)
        if self.objective.held_out_loss(self.curve[-1]) > _OVERFITTING * self.objective.held_out_loss(best):
            warnings.append(
                f"The held-out loss was lowest at step {best['step']:,} and has risen since, as the model learnt its "
                "examples by heart. Add examples, or compare a run of fewer steps."
            )
        counts = {"training_examples": len(self.objective.training), "held_out_examples": len(self.objective.held_out)}
        return {"steps": self.step, **counts, **result}, warnings

    def _update(self, batch: list[int], frozen: Sequence[torch.nn.Parameter] = ()) -> float:
        dtype = working_dtype(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = self.objective.loss(batch, self.step)
        loss.backward()
        for weight in frozen:
            weight.grad = None
        foreach = not next(iter(self._weights.values())).is_mps  # MPS has no such kernels
        if not torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0, foreach=foreach).isfinite():
            raise PplmError(f"Training diverged at step {self.step:,}. Lower learning_rate.", "diverged")
        done = (self.step + 0.5) / self.spec.steps
        rate = self.spec.learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    def _add_point(self, raise_if_cancelled: Callable[[], None]) -> None:
        with self._seeded("curve", training=False):
            point = self.objective.measure(self.objective.held_out[:_CURVE_EXAMPLES], raise_if_cancelled)
        self.curve.append({"step": self.step, "training_loss": round(fmean(self._losses), 4), **point})
        self._losses = []

    def _batch(self, step: int) -> list[int]:
        epoch, at = divmod(step, math.ceil(len(self.objective.training) / self.spec.batch_size))
        return self._epoch(epoch)[at]

    @contextmanager
    def _seeded(self, name: str, training: bool) -> Iterator[Random]:
        random = Random(f"{self.spec.seed}/{name}")
        self.network.train(training)
        try:
            with torch.random.fork_rng([]), torch.set_grad_enabled(training):
                torch.manual_seed(random.getrandbits(63))
                yield random
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                fix = "Submit the job with a lower batch_size, max_source_tokens or max_text_tokens."
                raise WorkerFault(f"The device ran out of memory. {fix}", "out_of_memory") from error
            raise
