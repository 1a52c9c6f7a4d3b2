"""The settings of the two steering methods."""

from typing import Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from pplm.spec import limits
from pplm.spec.fields import Request, refuse


class Steering(Request):
    """`strength` belongs to `adaptive`; the other settings are the published script's, for `original`."""

    method: Literal["adaptive", "original"] = "adaptive"
    strength: float = Field(default=1.0, ge=0, le=2, description="0 is unsteered.")
    stepsize: float = Field(default=0.02, ge=0, le=100, description="The size of a gradient step.")
    num_iterations: int = Field(default=3, ge=0, le=limits.ITERATIONS, description="Gradient steps for each token.")
    window_length: int = Field(default=0, ge=0, le=10**6, description="Perturb only so many of the oldest positions.")
    decay: bool = Field(default=False, description="Weight the window's positions 1/w, 2/w … 1.")
    gamma: float = Field(default=1.5, ge=0, le=4, description="The power of the norm that divides the gradient.")
    gm_scale: float = Field(default=0.9, ge=0, le=1, description="The steered distribution's weight in the fusion.")
    kl_scale: float = Field(default=0.01, ge=0, le=1000, description="The weight of the KL term in the loss.")
    grad_length: int = Field(default=10_000, ge=0, le=10**9, description="Take no step after so many new tokens.")
    horizon_length: int = Field(default=1, ge=0, le=32, description="How many soft tokens a head looks ahead.")

    def _applies(self, field: str) -> bool:
        return field == "method" or (field == "strength") == (self.method == "adaptive")

    def completed(self, field: str, inherited: Self | None = None) -> Self:
        """These settings over those inherited, unless the method differs. `field` is their path, for errors."""
        given = self.given()
        merged = self
        if inherited and given.get("method", inherited.method) == inherited.method:
            merged = inherited.model_copy(update=given)
        for name in sorted(given):
            if not merged._applies(name):
                other = "original" if merged.method == "adaptive" else "adaptive"
                raise refuse(
                    f"{field}.{name}",
                    f'belongs to method "{other}", not "{merged.method}". Remove it, or set "method": "{other}".',
                )
        return merged

    @model_serializer(mode="wrap")
    def _own_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if self._applies(name)}
