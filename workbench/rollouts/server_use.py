"""One step's use of servers: what names their shards, their checks, and what the findings say."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import pandas as pd

from ..core.errors import InputError
from ..data.task import Task
from ..pair.model_pair import ModelPair
from ..storage.shard_store import MemoryStore, ShardStore
from ..storage.tables import make_table
from .executor import Executor

_CHECKS = "server_checks"
_CHANGED = "its weights were found to have changed. Run into a new folder"
_LABELS = {"base": "The base", "rl": "The RL model"}


def server_keys(pair: ModelPair, roles: Iterable[str]) -> list[Any]:
    """For the names of shards. A server's address is left out, as a new job gives it another.

    What was sampled with the check off is kept apart, so that switching it on has an effect.
    """
    servers = {role: pair.servers[role] for role in roles if role in pair.servers}
    return [["server", role, server.model, server.verify] for role, server in servers.items()]


class _CheckingExecutor(Executor):
    """Computes shards in this process, since their work is done on servers, between two checks."""

    def __init__(self, checked: Callable[[], AbstractContextManager[None]]) -> None:
        self._checked = checked

    def run(self, *arguments: Any, **keywords: Any) -> None:
        with self._checked():
            super().run(*arguments, **keywords)


class ServerUse:
    def __init__(self, pair: ModelPair, task: Task, store: ShardStore) -> None:
        self._pair, self._task, self._store = pair, task, store
        self._roles: dict[str, None] = {}

    def use(self, *roles: str) -> list[Any]:
        """Note that these models write alone. Returns the keys of those that have servers."""
        self._roles |= dict.fromkeys(role for role in roles if role in self._pair.servers)
        return server_keys(self._pair, roles)

    def executor(self, roles: Iterable[str]) -> Executor:
        return _CheckingExecutor(partial(self.checked, *roles))

    @contextmanager
    def checked(self, *roles: str) -> Iterator[None]:
        """Around some sampling. A LoRA can be loaded anew without any request failing."""
        self.check(*roles)
        yield
        for role in (role for role in roles if role in self._pair.servers):
            from ..servers.model_server import server_that_changed

            if server := server_that_changed(self._pair, role):
                self._keep(role, server.row | {"unchecked": _CHANGED})
                raise InputError(
                    f"The model '{server.spec.model}' on {server.spec} changed its weights while "
                    "it sampled, so some responses are another model's. Serve the right one, and "
                    "sample again: for a run, into a new folder."
                )

    def check_new(self, *roles: str) -> None:
        """One that the run has used before may be gone, and is checked only if it is needed."""
        self.check(*(r for r in roles if r in self._pair.servers and self._stored(r).empty))

    def check(self, *roles: str) -> None:
        """Raise unless these models' servers can do the task. Each kind of result is stored."""
        pair, task = self._pair, self._task
        for role in (role for role in roles if role in pair.servers):
            from ..servers.model_server import server_of
            from ..servers.writing import require_room

            problems = task.encode(pair)
            server = server_of(pair, role, [problem.prompt_ids for problem in problems])
            require_room(server, max(len(p.prompt_ids) + task.room(pair, p) for p in problems))
            self._keep(role, server.row)

    def _keep(self, role: str, row: dict[str, Any]) -> None:
        stored = self._stored(role)
        checks = make_table(_CHECKS, [*_rows(stored), row])
        checks = checks.drop_duplicates(["url", "tokenised_again", "seeded", "unchecked"])
        if len(checks) > len(stored):
            self._store.write(self._store.path(_CHECKS, self._key(role)), _CHECKS, checks)
            for caution in () if self._store.step_id else _cautions(checks.tail(1)):
                warnings.warn(caution, stacklevel=2)

    def table(self) -> pd.DataFrame:
        """The checks of the servers that were used, which become one of the step's tables."""
        parts = [make_table(_CHECKS, [])]
        for role in self._roles:
            if len(stored := self._stored(role)):
                parts.append(self._store.cached(_CHECKS, self._key(role), stored.copy))
        return pd.concat(parts, ignore_index=True)

    def findings(self) -> list[str]:
        if not self._roles:
            return []
        by_role = [checks for _, checks in self.table().groupby("policy", sort=False)]
        for checks in by_role:
            for caution in _cautions(checks):
                self._pair.warn(caution)
        return [" ".join([_origin(checks), *_cautions(checks)]) for checks in by_role]

    def _stored(self, role: str) -> pd.DataFrame:
        stored = self._store.load(_CHECKS, self._key(role))
        return make_table(_CHECKS, []) if stored is None else stored

    def _key(self, role: str) -> list[Any]:
        return [server_keys(self._pair, [role]), self._pair.members[role].fingerprint]


def check_servers(pair: ModelPair, task: Task) -> pd.DataFrame:
    """Check now that each server holds its model. Returns the `server_checks` table."""
    if not pair.servers:
        raise InputError("No model has a server. Give one `server: {url: ..., model: ...}`.")
    servers = ServerUse(pair, task, MemoryStore())
    servers.use(*pair.servers)
    servers.check(*pair.servers)
    return servers.table()


def _rows(checks: pd.DataFrame) -> list[dict[Any, Any]]:
    return checks.astype(object).where(checks.notna(), None).to_dict("records")


def _label(checks: pd.DataFrame) -> str:
    return _LABELS.get(role := checks.policy.iloc[0], f"'{role}'")


def _origin(checks: pd.DataFrame) -> str:
    text = (
        f"{_label(checks)} wrote on the server at {' and then '.join(checks.url.unique())}, as "
        f"'{checks.model.iloc[0]}', and shares no draws with forkpoint's engine."
    )
    if not checks.seeded.all():
        text += " It was sent no seeds, so a new run would get other responses."
    if (compared := checks[checks.unchecked.isna()]).empty:
        return text
    worst = compared.nlargest(1, "difference").iloc[0]
    return (
        f"{text} On {worst.positions:,} tokens of a probe, the two engines' log-probabilities "
        f"differ by {worst.difference:.2g} nats on average. Noise of the size of bfloat16's "
        f"rounding gives {worst.rounding:.2g}."
    )


def _cautions(checks: pd.DataFrame) -> list[str]:
    name = f"the {checks.policy.iloc[0]} model"
    return [
        f"The server of {name} returns no token ids, so its text is tokenised again, without an "
        "end token, and may split otherwise than it was sampled."
    ] * bool(checks.tokenised_again.any()) + [
        f"Forkpoint could not check that the server holds {name}"
        f"{' for some responses' * bool(checks.unchecked.isna().any())}, because {reason}."
        for reason in checks.unchecked.dropna().unique()
    ]
