"""`summary`: what the steps before it measured, for each trained model and set of problems."""

from collections.abc import Sequence, Set
from itertools import takewhile
from typing import TYPE_CHECKING, ClassVar, Self

from pydantic import Field

from ...workbench.analysis import Analysis, NothingToAnalyse
from ...workbench.core.errors import InputError, suggest
from ...workbench.findings.outcome import Outcome
from ...workbench.models.spec import Seeds
from ...workbench.storage.run import RECORD, Run
from ...workbench.storage.scope import scopes
from . import findings
from .measured import gather, second_names
from .tables import SUMMARY, SUMMARY_SEEDS, seeds_table, summary_table

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace

_NOTHING = (
    "No step before this one has sampled a trained model. Put `profile` or `cross_sample` first."
)


class Summary(Analysis):
    topic: ClassVar[str] = "Findings"
    needs_problems: ClassVar[bool] = False
    takes_turns: ClassVar[bool] = True
    runs_models: ClassVar[bool] = False
    leads_headline: ClassVar[bool] = True
    _uses_rl: ClassVar[bool] = False
    _reads_steps: ClassVar[bool] = True

    seeds: Seeds = Field({})
    """By a name for each recipe, the models that it gave on different seeds. They are pooled."""

    def in_config(self, trained: Sequence[str], models: Sequence[str]) -> Self:
        known = [*models, *trained]
        for name in (name for names in self.seeds.values() for name in names):
            if name not in known:
                raise InputError(
                    f"{self.name_in_messages} pools '{name}', which `models` does not name. "
                    + suggest(name, known)
                )
        return self

    def run(self, workspace: "Workspace") -> Outcome:
        if not (workspace.store.folder / RECORD).exists():  # A pilot keeps no record.
            raise NothingToAnalyse(_NOTHING)
        run = Run.open(workspace.store.folder)
        earlier = takewhile(lambda entry: entry["id"] != self.id, run.record["steps"])
        entries = [entry for entry in earlier if entry["state"] == "done"]
        if not (measured := gather(run, entries)):
            raise NothingToAnalyse(_NOTHING)
        tables = {SUMMARY: summary_table(measured)}
        if self.seeds:
            tables[SUMMARY_SEEDS] = seeds_table(measured, self.seeds)
        shown = {name: findings.with_setting(table) for name, table in tables.items()}
        titles = {SUMMARY: "Each model against the base", SUMMARY_SEEDS: "Pooled over seeds"}
        rows = {name: table.to_dict("records") for name, table in shown.items()}
        takeaway, by_step = " ".join(findings.takeaways(shown[SUMMARY])), scopes(run.record)
        models = {one.scope.rl for one in measured}
        return Outcome(
            findings=[
                *(findings.sentence(row) for each in rows.values() for row in each),
                *(
                    f"'{name}' has the same weights as '{first}', so it has no rows of its own."
                    for name, first in second_names(run, entries).items()
                ),
                *findings.what_is_missing(shown[SUMMARY]),
            ],
            takeaway=takeaway,
            headline=takeaway.removesuffix("."),
            summary=rows,
            tables=tables,
            details=[findings.detail(table, titles[name]) for name, table in shown.items()],
            charts=list(findings.charts(shown[SUMMARY], measured)),
            speaks_for=[entry["id"] for entry in entries if by_step[entry["id"]].rl in models],
        )

    def _repeats_for(self) -> set[str]:
        return set()

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        return False
