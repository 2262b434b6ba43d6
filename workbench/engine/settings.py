"""The settings of sampling."""

from pydantic import Field

from ..core import limits
from ..core.values import Value


class Sampling(Value):
    """How responses are drawn. A checkpoint's own generation defaults are never used."""

    samples: int = Field(4, ge=1, le=limits.SAMPLES)
    """Responses to each problem, from each policy."""
    temperature: float = Field(0.6, ge=0)
    """0 decodes greedily."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Draw from the smallest set of likeliest tokens with at least this mass."""
    top_k: int | None = Field(None, ge=1)
    """Before that, keep only this many of the likeliest tokens."""
    max_new_tokens: int = Field(512, ge=1)
    """A response also ends where the context does."""
    seed: int = 0
    """With the question and the sample, it fixes every draw."""
    batch_size: int | None = Field(None, ge=1)
    """The most responses in flight; by default enough to fill the device. It changes no draw."""

    @property
    def unbatched(self) -> "Sampling":
        """The settings that decide which tokens are drawn."""
        return self.model_copy(update={"batch_size": None})
