"""A run's dataset before it is gated: an export step's rollouts, and the choices made in the app.

Nothing here loads a model.
"""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from ...interventions.export.analysis import Export
from ...interventions.export.choices import ExportOverrides
from ...interventions.export.curation import Curation
from ...interventions.export.dataset import write_dataset
from ...interventions.export.findings import reserved_note
from ...interventions.export.formats import Format
from ...interventions.export.gating import as_marked
from ...interventions.export.measured import SELECTION
from ...interventions.export.origin import DatasetOrigin
from ...interventions.export.stored import (
    curation_of,
    has_rl_scores,
    stored_problems,
    unreserved,
    with_columns,
)
from ...interventions.export.tables import (
    CORRECTIONS,
    DECISION_EVIDENCE,
    PROBLEM_COLUMNS,
    RULE_MARKS,
)
from ...workbench.core.errors import InputError, counted
from ...workbench.core.values import listed
from ...workbench.data.problem import Problem
from ...workbench.engine.gate import Gate
from ...workbench.engine.token_groups import TokenSets
from ...workbench.models.spec import PairSpec
from ...workbench.rollouts.clean_split import NEAR_REPEATS
from ...workbench.rollouts.written_rules import WrittenRules
from ...workbench.storage.run import Run
from ...workbench.storage.tables import make_table
from ...workbench.storage.tokenizer import StoredTokenizer
from ..stored import entry_of, options_of, prompt_of
from .choices import DatasetChoices
from .evaluation import exclusions, reserved_in

_stored_tokenizer = lru_cache(maxsize=2)(StoredTokenizer)


class Draft:
    def __init__(
        self, run: Run, step_id: str | None, choices: DatasetChoices, has_new_gate: bool = False
    ) -> None:
        """Without an export step, it holds only what was added in the app.

        If it `has_new_gate`, rules are worked out and functions called, and not read from the run.
        """
        self._has_new_gate = has_new_gate
        self.run, self.step_id, self.choices = run, step_id, choices
        options = options_of(run, step_id) if step_id else {"id": "export", **exclusions(run)}
        self.step = Export.model_validate(options)
        self._edits = {**self.step.choices.by_rollout, **choices.by_rollout}
        self._tables = entry_of(run, step_id)["tables"] if step_id else {}

    @cached_property
    def corrections(self) -> pd.DataFrame:
        return self._table(CORRECTIONS)

    @cached_property
    def curation(self) -> Curation:
        problems = self._exported_problems.values()
        edits = {key: edit for key, edit in self._edits.items() if key not in self._foreign}
        return curation_of(self.run, edits, self.corrections, problems, self.may_add)

    @cached_property
    def _foreign(self) -> set[tuple[str, str]]:
        """The edits that would add a response in another tokenizer's ids."""
        added = ((key, edit.profile) for key, edit in self._edits.items() if edit.profile)
        return {key for key, profile in added if not self.shares_tokens_with(profile)}

    def shares_tokens_with(self, profile: str) -> bool:
        """Whether that step's token ids mean what the dataset's do."""
        spelt = {e["id"] for e in self.run.record["steps"] if "vocabulary" in e["tables"]}
        sources = [self.step_id, *(edit.profile for edit in self._edits.values())]
        dataset_step = next((source for source in sources if source and source in spelt), profile)
        return profile not in spelt or _spell_alike(self.run, dataset_step, profile)

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {**self._exported_problems, **self.curation.added_problems}

    @property
    def is_empty(self) -> bool:
        return self.corrections.empty and not self.curation.added_rollouts

    @property
    def has_rl(self) -> bool:
        return has_rl_scores(self.corrections)

    def may_hold(self, rollout_id: str) -> bool:
        """If not, that is known without reading the dataset's tokens."""
        exported = self._table(CORRECTIONS, ("rollout_id",)).rollout_id
        return rollout_id in {*exported, *(name for name, _ in self._edits)}

    def may_add(self, rollout_id: str, problem: Problem) -> bool:
        """Not if the problem is kept for evaluation."""
        reserved = reserved_in(self.run, self.step.exclude).problems
        return unreserved(reserved, self.step.drop_near_repeats, rollout_id, problem)

    def can_use(self, gate: Gate) -> bool:
        return not gate.needs_rl or self.has_rl

    def settings(self, chosen: ExportOverrides) -> tuple[Gate, Format]:
        """Those that were chosen where they can be used, and otherwise the step's."""
        gate = chosen.gate if chosen.gate and self.can_use(chosen.gate) else self.step.chosen_gate
        return gate, chosen.format or self.step.chosen_format

    def write(self, path: Path, gate: Gate, format: Format, overwrite: bool) -> dict[str, Any]:
        data, edits = self.corrections, self.curation
        return write_dataset(data, path, gate, format, self.origin, self.evidence, overwrite, edits)

    def notes(self, chosen: ExportOverrides) -> list[str]:
        """On each choice that does not count, and on evaluation problems."""
        curation, notes = self.curation, self._repeat_notes()
        if chosen.gate and not self.can_use(chosen.gate):
            notes.append(
                f"The gate `{chosen.gate}` that was chosen in the app is not used. It needs the RL "
                f"model's scores, which the step '{self.step_id}' did not compute."
            )
        exported = set(self.corrections.rollout_id)
        unmatched = curation.unmatched.items()
        if lost := sum(name in exported or bool(edit.profile) for (name, _), edit in unmatched):
            notes.append(
                f"Choices about {counted(lost, 'response')} of an earlier config do not apply. "
                "They are kept, and will if you go back to it."
            )
        if self._foreign:
            notes.append(
                f"Left out: {counted(len(self._foreign), 'added response')} of models with "
                "another tokenizer than this dataset's."
            )
        if curation.reserved:
            notes.append(reserved_note(curation.reserved))
        if curation.added_rollouts and (unread := reserved_in(self.run, self.step.exclude).unread):
            notes.append(
                "The added responses have not been held against the evaluation problems of "
                f"{', '.join(unread)}, which cannot be read here. Check that they have none."
            )
        return notes

    def _repeat_notes(self) -> list[str]:
        """If the step found evaluation problems that nearly repeat one of its own."""
        if NEAR_REPEATS not in self._tables:
            return []
        repeats = counted(
            len(self.run.table(NEAR_REPEATS, step=self.step_id)), "evaluation problem"
        )
        return [
            f"The step's data has a near repeat of {repeats}, which the run's table "
            "`near_repeats` lists. Score a model without them, or run the step with "
            "`drop_near_repeats: true`."
        ]

    @cached_property
    def evidence(self) -> pd.DataFrame | None:
        if self.corrections.empty or not self.step.verify:
            return None
        if DECISION_EVIDENCE not in self._tables:
            raise InputError(
                f"The step '{self.step_id}' verified no decision. Run it with a wider gate."
            )
        return self.run.table(DECISION_EVIDENCE, step=self.step_id)

    @cached_property
    def source(self) -> str:
        """The step whose models and prompt it is described by."""
        exporter = self.step_id if CORRECTIONS in self._tables else None
        sources = [exporter, *(edit.profile for edit in self.curation.edits.values())]
        if not any(sources):
            raise InputError("The dataset is empty. Add a token to it, or run an `export` step.")
        return next(filter(None, sources))

    @cached_property
    def origin(self) -> DatasetOrigin:
        run, config = self.run, self.run.record["config"]
        entry = entry_of(run, self.source)
        spec = PairSpec.model_validate(options_of(run, self.source)["pair"] or config["pair"])

        def find_tokenizer() -> Any:
            if "tokenizer" in entry["tables"]:
                row = run.table("tokenizer", step=self.source).iloc[0]
                return _stored_tokenizer(row.json, row.bos_token_id, row.eos_token_id)
            from ...workbench.pair.model_pair import ModelPair

            names = [*config["models"], *(step["id"] for step in run.steps)]
            is_named = spec.rl is not None and spec.rl.path in names
            loadable = spec.model_copy(update={"rl": None}) if is_named else spec
            return ModelPair(loadable.on_cpu()).tokenizer

        origin = DatasetOrigin(
            {role: model["source"] for role, model in entry["models"].items()},
            find_tokenizer,
            prompt=prompt_of(entry),
            base=spec.on_cpu().base,
            reward=" + ".join(listed(config["grading"]["reward"] or [])) or None,
            rules=self.rules,
            selection=self.selection,
        )
        origin.add_stored(self._exported_problems, PROBLEM_COLUMNS in self._tables)
        origin.add_stored(self.curation.added_problems)
        return origin

    @property
    def selection(self) -> dict[str, Any]:
        return {name: getattr(self.step, name) for name in SELECTION} if self.step_id else {}

    @cached_property
    def rules(self) -> WrittenRules:
        rules = WrittenRules(self._token_sets)
        # A function was asked only where the rest of the step's gate left it a say.
        return rules if self._has_new_gate else as_marked(rules, self._table(RULE_MARKS))

    def _token_sets(self) -> TokenSets:
        """A run does not store its end tokens, but its finished responses show them."""
        tokenizer = self.origin.tokenizer
        tokenizer = tokenizer.whole() if isinstance(tokenizer, StoredTokenizer) else tokenizer
        finished = self.corrections.token_ids[self.corrections.finish == "stop"]
        ends = {int(ids[-1]) for ids in finished} & set(tokenizer.get_added_vocab().values())
        stops = prompt_of(entry_of(self.run, self.source)).stop
        return TokenSets(tokenizer, ends | {tokenizer.eos_token_id}, stops)

    @cached_property
    def _exported_problems(self) -> dict[str, Problem]:
        if self.corrections.empty:
            return {}
        problems = stored_problems(self.run, str(self.step_id))
        problems = with_columns(problems, self._table(PROBLEM_COLUMNS))
        return {name: problems[name] for name in self.corrections.problem_id.unique()}

    def _table(self, name: str, columns: tuple[str, ...] = ()) -> pd.DataFrame:
        """Empty if the step has none."""
        if name not in self._tables:
            return make_table(name, [])
        return _read(self.run, self.step_id, name, columns)


@lru_cache(maxsize=8)
def _spell_alike(run: Run, *step_ids: str) -> bool:
    """One model may have more added tokens than another, so only the ids that both have count."""
    if len({tuple(entry_of(run, name)["tables"]["vocabulary"]) for name in step_ids}) == 1:
        return True
    first, second = (run.table("vocabulary", step=name)["bytes"] for name in step_ids)
    return all(a == b or not (a and b) for a, b in zip(first, second, strict=False))


@lru_cache(maxsize=4)
def _read(run: Run, step_id: str, name: str, columns: tuple[str, ...]) -> pd.DataFrame:
    """Each edit makes a new draft of the same tables."""
    return run.table(name, step=step_id, columns=list(columns) or None)
