"""Requests to one server: many at once, with bounded retries."""

import asyncio
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

import openai

from ..core import progress
from ..core.errors import InputError, counted, first_line, suggest
from ..models.server_spec import ServerSpec

Json = dict[str, Any]
Job = TypeVar("Job")

KEY_VARIABLES = ("VLLM_API_KEY", "OPENAI_API_KEY")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0
_WAIT_WORTH_A_NOTE = 2.0
_LISTING_SECONDS = 20.0
_PAGES_ON_A_CPU = re.compile(r'cache_config_info\S*[{,]block_size="(128|256)"')
_RETRIES_AFTER_SILENCE = 1
"""Each costs a whole timeout."""


class Refused(InputError):
    """The server understood a request, and will not answer it."""


class _Failure(Exception):
    """Something that may pass."""

    def __init__(self, what: str, is_rate_limit: bool = False, wait: float = 0) -> None:
        super().__init__(what)
        self.is_rate_limit, self.wait = is_rate_limit, wait


class _Silence(_Failure):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"gave no answer within {seconds:g} s")


class ServerClient:
    def __init__(self, spec: ServerSpec) -> None:
        self.spec, self._key = spec, _key_for(spec)
        self._client = openai.AsyncOpenAI(
            base_url=spec.url, api_key=self._key or "none", max_retries=0, timeout=None
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._client.close()

    async def model_card(self, retries: int | None = None) -> Json:
        """What `/models` says of this model. A LoRA's card is filled in from its base's."""
        seconds = min(_LISTING_SECONDS, self.spec.timeout)
        listing = await self._retried(lambda: self._send("/models", None, "data"), seconds, retries)
        cards = {str(card.get("id")): card for card in listing}
        if self.spec.model not in cards:
            advice = suggest(self.spec.model, cards) if cards else "Start it with one."
            raise InputError(f"{self._named} has no model '{self.spec.model}'. {advice}")
        card = cards[self.spec.model]
        parent = cards.get(str(card.get("parent")), {})
        return parent | {key: value for key, value in card.items() if value is not None}

    async def takes_seeds(self, card: Json) -> bool:
        """vLLM's CPU build dies if it has to read a seeded prompt in two parts.

        It does not say which build it is, but only that one has such large pages by default.
        """
        if self.spec.seeded is not None or card.get("owned_by") != "vllm":
            return self.spec.seeded is not False
        try:
            address = f"{self.spec.url.removesuffix('/v1')}/metrics"
            metrics = await asyncio.wait_for(
                self._client.get(address, cast_to=str), _LISTING_SECONDS
            )
        except (openai.APIError, TimeoutError):
            return True
        return not _PAGES_ON_A_CPU.search(metrics)

    async def complete(self, body: Json) -> Json:
        """The one choice of a completion."""
        return await self._retried(lambda: self._complete(body), self.spec.timeout)

    async def complete_all(
        self,
        jobs: Sequence[Job],
        body_of: Callable[[Job], Json],
        deliver: Callable[[Job, Json], bool],
        most_in_flight: int,
        recheck: Callable[[Self], Awaitable[None]],
    ) -> None:
        """Jobs start in order, and again until `deliver` says that they are finished.

        After a failure, none starts until `recheck` has passed.
        """
        waiting, running = deque(jobs), dict[asyncio.Task[Json], Job]()
        in_flight, failures = most_in_flight, 0
        try:
            while waiting or running:
                while waiting and len(running) < in_flight:
                    job = waiting.popleft()
                    running[asyncio.create_task(self._complete(body_of(job)))] = job
                ended, _ = await asyncio.wait(
                    running, timeout=self.spec.timeout, return_when=asyncio.FIRST_COMPLETED
                )
                failure: _Failure | None = None if ended else _Silence(self.spec.timeout)
                undone = []
                for request in [request for request in running if request in ended or not ended]:
                    job = running.pop(request)
                    try:
                        if request.cancel() or not deliver(job, request.result()):
                            undone.append(job)
                    except _Failure as error:
                        undone.append(job)
                        # Any other failure outranks a rate limit, as it may be a restart.
                        failure = failure if failure and error.is_rate_limit else error
                    else:
                        in_flight = min(most_in_flight, in_flight + 1)
                        failures = 0 if ended else failures
                waiting.extendleft(reversed(undone))
                if failure and failure.is_rate_limit:
                    in_flight = max(1, len(running))
                # Under a rate limit, the requests that were let in are waited for first.
                if failure and not (failure.is_rate_limit and running):
                    await self._sit_out(failure, failures, self.spec.retries)
                    failures += 1
                    if not failure.is_rate_limit:  # It may have come back with other weights.
                        await recheck(self)
        finally:
            for request in running:
                request.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _retried(
        self, send: Callable[[], Awaitable[Any]], seconds: float, retries: int | None = None
    ) -> Any:
        failures, retries = 0, self.spec.retries if retries is None else retries
        while True:
            try:
                return await asyncio.wait_for(send(), seconds)
            except TimeoutError:
                await self._sit_out(_Silence(seconds), failures, retries)
            except _Failure as failure:
                await self._sit_out(failure, failures, retries)
            failures += 1

    async def _sit_out(self, failure: _Failure, earlier: int, retries: int) -> None:
        """Wait before the next try, or raise if that was the last."""
        if isinstance(failure, _Silence):
            retries, fix = min(retries, _RETRIES_AFTER_SILENCE), "or raise `server.timeout`"
        elif failure.is_rate_limit:
            fix = "or raise `server.retries`"
        else:
            fix = "and that `server.url` is right"
        if earlier >= retries:
            state = "has room for more requests" if failure.is_rate_limit else "is running"
            raise InputError(
                f"{self._named} {failure}, in {counted(earlier + 1, 'attempt')}. See that it "
                f"{state}, {fix}. A run keeps its finished work, and resumes from there."
            ) from failure
        usual = _FIRST_WAIT * 2 ** min(earlier, 10)
        seconds = min(max(usual, failure.wait), _LONGEST_WAIT)
        if seconds >= _WAIT_WORTH_A_NOTE:
            progress.note(f"  {self._named} {failure}. Trying again in {seconds:.0f} s.")
        await asyncio.sleep(seconds)

    async def _complete(self, body: Json) -> Json:
        choices = await self._send("/completions", body | {"model": self.spec.model}, "choices")
        if not choices:
            raise _Failure("answered with no completion")
        if (reason := choices[0].get("finish_reason")) in ("abort", "error"):
            raise _Failure(f"ended a response with '{reason}'")  # As vLLM does when it shuts down.
        return choices[0]

    async def _send(self, path: str, body: Json | None, field: str) -> list[Json]:
        """The client's typed calls would check every token id, which takes longer than sending."""
        try:
            if body is None:
                reply = await self._client.get(path, cast_to=object)
            else:
                reply = await self._client.post(path, body=body, cast_to=object)
        except openai.APIStatusError as error:
            raise self._explained(error) from None
        except openai.APIConnectionError:
            raise _Failure("could not be reached") from None
        except ValueError:
            reply = None
        entries = reply.get(field) if isinstance(reply, dict) else None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise _Failure(f"did not answer {path} as an OpenAI-compatible server does")
        return entries

    def _explained(self, error: openai.APIStatusError) -> Exception:
        status, body = error.status_code, error.body
        said = str(body.get("message", body) if isinstance(body, dict) else body or "no reason")
        said = first_line(ValueError(said.replace(self._key, "KEY") if self._key else said))
        if status in (401, 403):
            variable = self.spec.key_variable or KEY_VARIABLES[0]
            cause = "does not accept the key" if self._key else "needs a key"
            return InputError(f"{self._named} {cause}. Put its key in the variable {variable}.")
        if status == 429:
            wait = 0.0
            with suppress(ValueError):
                wait = float(error.response.headers.get("retry-after", 0))
            return _Failure("is at its rate limit", is_rate_limit=True, wait=wait)
        if status == 408 or status >= 500:
            return _Failure(f"failed with status {status} ({said})")
        return Refused(
            f"{self._named} refused a request with status {status} ({said}). Check `server.url`, "
            "and that the server takes token ids at /v1/completions."
        )

    @property
    def _named(self) -> str:
        return f"The server at {self.spec.url}"


def _key_for(spec: ServerSpec) -> str | None:
    if spec.key_variable and not os.environ.get(spec.key_variable):
        raise InputError(
            f"The environment variable {spec.key_variable} is not set. Put the key of {spec} in it."
        )
    for variable in (spec.key_variable,) if spec.key_variable else KEY_VARIABLES:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {variable} has a character that no key has. Mend it.")
            return key
    return None
