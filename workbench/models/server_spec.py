"""Where a model is served."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from ..core.values import Value


class ServerSpec(Value):
    """An OpenAI-compatible server that [samples for a model](servers.md)."""

    url: str
    """It ends in `/v1`, as in `http://localhost:8000/v1`."""
    model: str = Field(min_length=1)
    """The name that the server has for the model, or for the LoRA."""
    key_variable: str | None = Field(None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    """The environment variable with the key. By default `VLLM_API_KEY`, or `OPENAI_API_KEY`."""
    retries: int = Field(7, ge=0, le=1000)
    """How many failures in a row to sit out. The waits double from 0.5 to 30 seconds."""
    timeout: float = Field(1800, gt=0)
    """The seconds for which the server may finish no response, before that counts as a failure."""
    verify: bool = True
    """Check that it holds this model's weights, which loads them here."""
    seeded: bool | None = None
    """Send a seed with each request. By default it does, except to vLLM's CPU build."""

    @classmethod
    def _expand(cls, shorthand: Any) -> Any:
        if isinstance(shorthand, str):
            raise ValueError("give the model's name there too, as in {url: ..., model: NAME}")
        if isinstance(shorthand, dict) and shorthand.keys() & {"key", "api_key", "token"}:
            raise ValueError(
                "a run stores its config, so a key cannot be in it. Put the key in the "
                "environment variable VLLM_API_KEY"
            )
        return shorthand

    @field_validator("key_variable", mode="before")
    @classmethod
    def _is_no_key(cls, name: Any) -> Any:
        if name is not None and not (str(name).isidentifier() and str(name).isupper()):
            raise ValueError("give the name of an environment variable, in capitals, not the key")
        return name

    @field_validator("url")
    @classmethod
    def _is_an_api(cls, url: str) -> str:
        parts = urlsplit(url := url.strip().rstrip("/"))
        if "@" in url or parts.query or parts.fragment:
            raise ValueError(
                "a run stores its config, so the URL cannot hold a user, a password or a query. "
                "Put a key in the environment variable VLLM_API_KEY"
            )
        _ = parts.port  # Raises unless it is a number in range.
        if parts.scheme not in ("http", "https") or not parts.hostname or url[-3:] != "/v1":
            raise ValueError(f"'{url}' is not of the form http://HOST:PORT/v1")
        return url

    def __str__(self) -> str:
        return f"the server at {self.url}"
