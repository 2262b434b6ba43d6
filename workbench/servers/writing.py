"""Finishing responses on servers, which work in the background while this thread stores them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue

from anyio.from_thread import BlockingPortal, start_blocking_portal

from ..core import progress
from ..core.errors import InputError
from ..core.values import digest
from ..engine.sequence import Sequence
from ..engine.settings import Sampling
from ..engine.stopping import StopRule
from ..pair.model_pair import ModelPair
from .client import Json, ServerClient
from .completions import completion_request, has_ids, tokens_of
from .model_server import ModelServer, forget_server, server_of

IN_FLIGHT = 512
"""Twice what vLLM decodes at once by default, so that its queue is never empty."""
_BANNED = -100


class ServerWriter:
    def __init__(
        self,
        pair: ModelPair,
        sampling: Sampling,
        stop_rule: StopRule,
        on_finish: Callable[[Sequence], None],
        portal: BlockingPortal,
    ) -> None:
        self._pair, self._sampling, self._stop_rule = pair, sampling, stop_rule
        self._on_finish, self._portal = on_finish, portal
        self._finished = SimpleQueue[tuple[Sequence, int] | Exception]()
        self._unfinished = 0
        self._strayed: set[Sequence] = set()
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)

    def send(self, server: ModelServer, sequences: list[Sequence]) -> None:
        self._unfinished += len(sequences)
        self._portal.start_task_soon(self._complete, server, sequences)

    def collect(self, wait: bool) -> None:
        """Hand on the responses that have come back, or with `wait`, all of them."""
        while self._unfinished and (wait or not self._finished.empty()):
            if isinstance(finished := self._finished.get(), Exception):
                raise finished
            self._unfinished -= 1
            progress.count_tokens(finished[1])
            self._on_finish(finished[0])

    async def _complete(self, server: ModelServer, sequences: list[Sequence]) -> None:
        """Models on one server take turns, or one could starve the other under a rate limit."""
        try:
            async with self._turns[server.spec.url], ServerClient(server.spec) as client:
                await client.complete_all(
                    sequences,
                    partial(self._request, server),
                    partial(self._record, server),
                    self._sampling.batch_size or IN_FLIGHT,
                    server.recheck,
                )
        except Exception as error:
            forget_server(self._pair, server.role)
            self._finished.put(error)

    def _request(self, server: ModelServer, sequence: Sequence) -> Json:
        """One for each response, with a seed of its own, so that order and resuming change none."""
        context, written = [*sequence.prompt_ids, *sequence.token_ids], len(sequence.token_ids)
        has_strayed = sequence in self._strayed
        key = int(digest(sequence.key, written), 16) if has_strayed else sequence.key
        seed = key if server.takes_seeds else None
        body = completion_request(
            context, sequence.limit - written, self._sampling, self._stop_rule, seed, server.card
        )
        vocabulary, member = self._pair.files.vocabulary, self._pair.members[server.role]
        if has_strayed or server.role in vocabulary.added_tokens:
            unshared = range(vocabulary.size, member.config.get_text_config().vocab_size)
            banned = [str(token) for token in unshared if token not in server.end_aliases]
            body["logit_bias"] = dict.fromkeys(banned, _BANNED)
        return body

    def _record(self, server: ModelServer, sequence: Sequence, choice: Json) -> bool:
        """Returns whether the response is finished."""
        pair, written, server.last_heard = self._pair, sequence.token_ids, time.monotonic()
        if server.gives_ids and not has_ids(choice):
            raise server.changed("no longer returns token ids")
        tokens = tokens_of(choice, pair.tokenizer, (written or sequence.prompt_ids)[-1])
        # Text that is tokenised again may come to more tokens than were sampled.
        room = sequence.limit if has_ids(choice) else pair.context_length - len(sequence.prompt_ids)
        for drawn in tokens[: room - len(written)]:
            token = server.end_aliases.get(drawn, drawn)
            if not 0 <= token < pair.vocab_size:
                self._note_stray(server, sequence, token)
                return False
            written.append(token)
            # A server cannot see a stop string that began in the prefix.
            if self._stop_rule.may_stop_at(token) and self._stop_rule.stops(written):
                sequence.finish = "stop"
                break
        else:
            is_cut = choice.get("finish_reason") == "length"
            if is_cut and has_ids(choice) and len(written) < sequence.limit:
                raise InputError(
                    f"The server at {server.spec.url} cut a response off at {len(written):,} "
                    f"tokens, where {sequence.limit:,} are allowed. Start it with a longer "
                    "context and `--generation-config vllm`, or lower `sampling.max_new_tokens`."
                )
            sequence.finish = "length" if is_cut else "stop"
            written += [] if written else pair.end_at_once
        self._finished.put((sequence, len(tokens)))
        return True

    def _note_stray(self, server: ModelServer, sequence: Sequence, token: int) -> None:
        """Our engine never draws an id that stands for no token, so the server draws again."""
        if sequence in self._strayed:
            raise InputError(
                f"The server at {server.spec.url} keeps writing ids such as {token:,}, and the "
                f"pair has {self._pair.vocab_size:,} tokens. Serve the model that the config names."
            )
        self._strayed.add(sequence)


@contextmanager
def writing_on_servers(
    pair: ModelPair,
    sequences: Iterable[Sequence],
    sampling: Sampling,
    stop_rule: StopRule,
    on_finish: Callable[[Sequence], None],
) -> Iterator[ServerWriter]:
    """They are all finished when the block ends. An error cancels the requests in flight."""
    by_role = defaultdict[str, list[Sequence]](list)
    for sequence in sequences:
        by_role[sequence.policy.primary].append(sequence)
    servers = {}
    for role, group in by_role.items():
        servers[role] = server_of(pair, role, [sequence.prompt_ids for sequence in group])
        require_room(servers[role], max(len(s.prompt_ids) + s.limit for s in group))
    with start_blocking_portal() as portal:
        writer = ServerWriter(pair, sampling, stop_rule, on_finish, portal)
        for role, group in by_role.items():
            writer.send(servers[role], group)
        yield writer
        writer.collect(wait=True)


def require_room(server: ModelServer, tokens: int) -> None:
    """`tokens` are those of the longest prompt and the response that it may get."""
    if tokens > (most := server.card.get("max_model_len") or tokens):
        raise InputError(
            f"A prompt and its response may have {tokens:,} tokens, and {server.spec} holds "
            f"{most:,}. Start it with `--max-model-len {tokens}`, or lower "
            f"`sampling.max_new_tokens` by {tokens - most:,}."
        )
