"""One model's server: what it can do, and the check that it holds that model."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from anyio.from_thread import start_blocking_portal

from ..core import progress
from ..core.errors import InputError
from ..engine.settings import Sampling
from ..engine.stopping import StopRule
from ..models.devices import is_out_of_memory
from ..models.server_spec import ServerSpec
from ..pair.model_pair import ModelPair
from ..pair.precision import TRIAL_TEXT
from . import probe as probing
from .client import Json, ServerClient
from .completions import completion_request, has_ids, tokens_of
from .probe import LogProbs, Probe

Result = TypeVar("Result")

_PROMPTS, _PROMPT_TOKENS, _RESPONSE_TOKENS = 4, 128, 32
_RETRIES_AT_FIRST = 3
"""A server that has never answered is more likely misnamed than restarting."""
_IDLE_SECONDS = 30
"""After so long without a request, it may have been restarted unseen."""


class OtherWeights(InputError):
    """A server does not hold the model that it was given for."""


_servers: "WeakKeyDictionary[ModelPair, dict[str, ModelServer]]" = WeakKeyDictionary()


@dataclass
class ModelServer:
    role: str
    spec: ServerSpec
    card: Json
    gives_ids: bool
    takes_seeds: bool
    probe: Probe
    end_aliases: dict[int, int]
    """For each end token that only this model has, the shared one that stands for it."""
    unchecked: str | None = None
    """Why its weights were not compared, if they were not."""
    references: dict[str, LogProbs] = field(default_factory=dict)
    """By role, what the local models make of the probe."""
    first_answer: LogProbs | None = None
    rounding: float | None = None
    difference: float | None = None
    last_heard: float = field(default_factory=time.monotonic)

    @property
    def row(self) -> dict[str, Any]:
        """Of the table `server_checks`."""
        return {
            "policy": self.role,
            "url": self.spec.url,
            "model": self.spec.model,
            "tokenised_again": not self.gives_ids,
            "seeded": self.takes_seeds,
            "unchecked": self.unchecked,
            "positions": len(self.references.get(self.role, ())),
            "difference": self.difference,
            "rounding": self.rounding,
        }

    async def recheck(self, client: ServerClient) -> None:
        self.card = await client.model_card()
        if self.references:
            if (served := await probing.read_on_server(client, self.probe)) is None:
                raise self.changed("no longer gives log-probabilities")
            self.require_same_weights(served)

    async def glance(self, client: ServerClient) -> None:
        """`recheck`, but only if the server reads the start of the probe otherwise than it did."""
        self.card = await client.model_card()
        if self.first_answer is not None and self.rounding is not None:
            now = await probing.read_on_server(client, self.probe.start())
            if now is None or np.abs(now - self.first_answer[: len(now)]).max() > self.rounding:
                await self.recheck(client)

    def changed(self, how: str) -> InputError:
        return InputError(
            f"The server at {self.spec.url} {how}. Start it as it was before, and run again."
        )

    def require_same_weights(self, served: LogProbs) -> None:
        local, rounding = self.references[self.role], self.rounding or 0
        self.difference = probing.mean_difference(served, local)
        cause = None
        if not self.difference <= probing.TIMES_ROUNDING * rounding:
            cause = (
                f"its log-probabilities differ by {self.difference:.2g} nats on average, where "
                f"rounding explains {rounding:.2g}"
            )
        for name, other in self.references.items():
            share = probing.share_of_the_way(served, local, other)
            if abs(share) > probing.MOST_SHARE_OF_ANOTHER and (abs(share - 1) < 0.2 or not cause):
                direction = "towards" if share > 0 else "away from"
                cause = (
                    f"its log-probabilities lie {abs(share):.0%} of the way {direction} {name}'s"
                )
        if cause:
            raise OtherWeights(
                f"The model '{self.spec.model}' on {self.spec} is not the {self.role} model that "
                f"the config names: {cause}. Serve that checkpoint, and name a LoRA by its own "
                "name in `server.model`. To accept a quantised copy, set `server.verify: false`."
            )


def server_of(pair: ModelPair, role: str, prompts: Sequence[Sequence[int]]) -> ModelServer:
    """Checked when it is first asked for, on some of these prompts, and again after a pause."""
    servers = _servers.setdefault(pair, {})
    if role not in servers:
        with progress.task(f"Checking the {role} model's server"):
            servers[role] = _checked(pair, role, prompts)
    elif time.monotonic() - servers[role].last_heard > _IDLE_SECONDS:
        _ask(servers[role].spec, servers[role].glance)
    servers[role].last_heard = time.monotonic()
    return servers[role]


def server_that_changed(pair: ModelPair, role: str) -> ModelServer | None:
    """After its work. One that has gone by then has done that work, and is not waited for."""
    if server := _servers.get(pair, {}).get(role):
        try:
            _ask(server.spec.model_copy(update={"retries": 0}), server.glance)
        except InputError as error:
            forget_server(pair, role)
            return server if isinstance(error, OtherWeights) else None
    return None


def forget_server(pair: ModelPair, role: str) -> None:
    """After a failure, nothing is known of it."""
    _servers.get(pair, {}).pop(role, None)


def _ask(spec: ServerSpec, question: Callable[[ServerClient], Awaitable[Result]]) -> Result:
    async def ask() -> Result:
        async with ServerClient(spec) as client:
            return await question(client)

    # A loop of its own, since a notebook's is already running.
    with start_blocking_portal() as portal:
        return portal.call(ask)


def _checked(pair: ModelPair, role: str, prompts: Sequence[Sequence[int]]) -> ModelServer:
    spec = pair.servers[role]
    server = _ask(spec, lambda client: _connect(client, pair, role, prompts))
    if not spec.verify:
        server.unchecked = "`server.verify` is off"
    elif pair.members[role].is_absent:
        server.unchecked = "its weights were not on this machine"
    elif (served := _ask(spec, lambda client: _read_probe(client, server))) is None:
        server.unchecked = "the server gives no log-probabilities"
    else:
        _read_references(pair, server)
        server.require_same_weights(served)
        server.first_answer = served
    return server


async def _connect(
    client: ServerClient, pair: ModelPair, role: str, prompts: Sequence[Sequence[int]]
) -> ModelServer:
    """The server writes part of the probe, since RL changes most where the model answers."""
    card = await client.model_card(min(_RETRIES_AT_FIRST, client.spec.retries))
    room = min(pair.context_length, card.get("max_model_len") or pair.context_length) - 1
    response_tokens = min(_RESPONSE_TOKENS, room // 2)
    texts = probing.last_tokens(prompts, _PROMPTS, min(_PROMPT_TOKENS, room - response_tokens))
    stop_rule, gives_ids = StopRule(pair.tokenizer, pair.end_tokens, ()), True
    takes_seeds = await client.takes_seeds(card)
    bodies = [
        completion_request(
            text, response_tokens, Sampling(), stop_rule, seed if takes_seeds else None, card
        )
        for seed, text in enumerate(texts)
    ]
    for text, choice in zip(
        texts, await asyncio.gather(*map(client.complete, bodies)), strict=True
    ):
        gives_ids &= has_ids(choice)
        written = tokens_of(choice, pair.tokenizer, text[-1])
        text += [token for token in written if token not in pair.end_tokens]
    texts.append(pair.tokenizer.encode(TRIAL_TEXT))
    readable = [[token for token in text if token < pair.vocab_size][:room] for text in texts]
    probe = Probe([text for text in readable if len(text) > 1])
    member = pair.members[role]
    scored = member.config.get_text_config().vocab_size
    end_aliases = pair.files.vocabulary.end_aliases(member, scored)
    return ModelServer(role, client.spec, card, gives_ids, takes_seeds, probe, end_aliases)


async def _read_probe(client: ServerClient, server: ModelServer) -> LogProbs | None:
    if (served := await probing.read_on_server(client, server.probe)) is not None:
        return served
    server.probe = server.probe.by_top_tokens()
    return await probing.read_on_server(client, server.probe)


def _read_references(pair: ModelPair, server: ModelServer) -> None:
    for name in dict.fromkeys(("base", "rl", server.role)):
        member = pair.members.get(name)
        if member is None or member.is_absent:
            continue
        try:
            model = pair.model(name)
            local = server.references[name] = probing.read_locally(model, server.probe)
            if name == server.role:
                rounded = probing.read_locally(model, server.probe, with_rounding=True)
                server.rounding = probing.mean_difference(rounded, local)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"Checking {server.spec} loads the {name} model here, and it does not fit. Set "
                "`pair.device` to a GPU that the server leaves free or to `cpu`, or set "
                "`server.verify: false`."
            ) from error
        del model
    if server.role not in ("base", "rl"):
        pair.unload(server.role)  # So that any number of further models fit.
