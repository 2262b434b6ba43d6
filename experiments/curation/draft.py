"""A run's dataset before it is gated: an export step's rollouts, and the choices made in the app.

Nothing here loads a model.
"""

import json
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from ...interventions.export.curation import Curation, better_rollouts, correction_row
from ...interventions.export.dataset import write_dataset
from ...interventions.export.formats import Format
from ...interventions.export.gating import marked
from ...interventions.export.measured import SELECTION
from ...interventions.export.origin import DatasetOrigin
from ...interventions.export.rows import CorrectionRow, by_reward
from ...interventions.export.tables import CORRECTIONS, DECISION_EVIDENCE, RULE_MARKS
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
from .choices import DatasetChoices, text_hash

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
        self.corrections = (
            run.table(CORRECTIONS, step=step_id) if step_id else make_table(CORRECTIONS, [])
        )
        self.problems = self._problems(step_id) if step_id else {}
        self.notes: list[str] = []
        self.curation = self._curation()

    @property
    def has_rl(self) -> bool:
        """Whether it can be gated on measures that compare the two models."""
        return self.corrections.empty or self.corrections.js.iloc[0] is not None

    def marked(self, gate: Gate) -> tuple[list[CorrectionRow], Gate]:
        """Each rollout with its `decisions`, dropped ones too; and the gate with its threshold."""
        edits = {
            name: edit.model_copy(update={"dropped": False})
            for name, edit in self.curation.edits.items()
        }
        undropped = replace(self.curation, edits=edits)
        return marked(self.corrections, gate, self.evidence, undropped, self.rules)

    def write(self, path: Path, gate: Gate, format: Format, overwrite: bool) -> dict[str, Any]:
        data, edits = self.corrections, self.curation
        return write_dataset(data, path, gate, format, self.origin, self.evidence, overwrite, edits)

    def repeat_notes(self) -> list[str]:
        """If the step found evaluation problems that nearly repeat one of its own."""
        if not self.step_id or NEAR_REPEATS not in entry_of(self.run, self.step_id)["tables"]:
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
        if self.corrections.empty or not options_of(self.run, str(self.step_id))["verify"]:
            return None
        if DECISION_EVIDENCE not in entry_of(self.run, str(self.step_id))["tables"]:
            raise InputError(
                f"The step '{self.step_id}' verified no decision. Run it with a wider gate."
            )
        return self.run.table(DECISION_EVIDENCE, step=self.step_id)

    @cached_property
    def source(self) -> str:
        """The step whose models and prompt it is described by."""
        sources = [self.step_id, *(edit.profile for edit in self.curation.edits.values())]
        if not any(sources):
            raise InputError("The dataset is empty. Add a token to it, or run an `export` step.")
        return next(filter(None, sources))

    @cached_property
    def origin(self) -> DatasetOrigin:
        run, config = self.run, self.run.record["config"]
        entry = entry_of(run, self.source)
        prompt = prompt_of(entry)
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

        return DatasetOrigin(
            {role: model["source"] for role, model in entry["models"].items()},
            find_tokenizer,
            self.problems,
            prompt,
            spec.on_cpu().base,
            " + ".join(listed(config["grading"]["reward"] or [])) or None,
            lambda problem: list(problem.messages) or prompt.messages(problem.question),
            is_stored=True,
            rules=self.rules,
            selection=self.selection,
        )

    @property
    def selection(self) -> dict[str, Any]:
        if not self.step_id:
            return {}
        return {name: options_of(self.run, self.step_id).get(name) for name in SELECTION}

    @cached_property
    def rules(self) -> WrittenRules:
        marks = []
        if self.step_id and RULE_MARKS in entry_of(self.run, self.step_id)["tables"]:
            marks = self.run.table(RULE_MARKS, step=self.step_id).to_dict("records")
        # A function was asked only where the rest of the step's gate left it a say.
        marks = [] if self._has_new_gate else marks
        stored = {(mark["rule"], mark["rollout_id"]): mark["positions"] for mark in marks}
        stored_as = {mark["rule"]: mark["spelt"] for mark in marks}
        return WrittenRules(self._token_sets, stored, self._has_new_gate, stored_as)

    def _token_sets(self) -> TokenSets:
        """A run does not store its end tokens, but its finished responses show them."""
        tokenizer = self.origin.tokenizer
        tokenizer = tokenizer.whole() if isinstance(tokenizer, StoredTokenizer) else tokenizer
        finished = self.corrections.token_ids[self.corrections.finish == "stop"]
        ends = {int(ids[-1]) for ids in finished} & set(tokenizer.get_added_vocab().values())
        stops = prompt_of(entry_of(self.run, self.source)).stop
        return TokenSets(tokenizer, ends | {tokenizer.eos_token_id}, stops)

    def _curation(self) -> Curation:
        """The edits whose rollouts are in the export, or can be added from a profile."""
        rows = self.corrections[self.corrections.rollout_id.isin(list(self.choices.edits))]
        exported_texts = {row["rollout_id"]: text_hash(row) for row in rows.to_dict("records")}
        edits, unmatched = {}, {}
        for rollout_id, edit in self.choices.edits.items():
            if exported_texts.get(rollout_id) == edit.text:
                edits[rollout_id] = edit
            else:
                unmatched[rollout_id] = edit
        added = []
        for entry in self.run.record["steps"]:
            wanted = {name for name, edit in unmatched.items() if edit.profile == entry["id"]}
            if wanted and "tokens" in entry["tables"]:
                added += self._profiled(entry["id"], wanted)
        for row in added:
            edits[row["rollout_id"]] = unmatched.pop(row["rollout_id"])
        if lost := sum(
            name in exported_texts or bool(edit.profile) for name, edit in unmatched.items()
        ):
            self.notes.append(
                f"Choices about {counted(lost, 'response')} of an earlier config do not apply. "
                "They are kept, and will if you go back to it."
            )
        return Curation(edits, added)

    def _profiled(self, step_id: str, wanted: set[str]) -> list[CorrectionRow]:
        rollouts, tokens = (
            self.run.table(name, step=step_id, where={"rollout_id": wanted})
            for name in ("rollouts", "tokens")
        )
        problems, rows = self._problems(step_id), []
        for rollout in rollouts.to_dict("records"):
            rollout_id, problem = rollout["rollout_id"], problems[rollout["problem_id"]]
            if text_hash(rollout) != self.choices.edits[rollout_id].text:
                continue
            if self.problems.setdefault(problem.id, problem) != problem:  # Another file's id.
                problem = replace(problem, id=f"{step_id}/{problem.id}")
                self.problems[problem.id] = problem
            rollout["problem_id"] = problem.id
            profile, is_raised = (
                tokens[tokens.rollout_id == rollout_id],
                would_raise(self.run, step_id, rollout),
            )
            rows.append(correction_row(rollout, profile, self.has_rl, is_raised))
        return rows

    def _problems(self, step_id: str) -> dict[str, Problem]:
        """Their `messages` are chats as the model saw them, with the template already filled."""
        rows = self.run.table("problems", step=step_id).astype(object).to_dict("records")
        return {
            row["problem_id"]: Problem(
                row["problem_id"],
                row["question"],
                row["answer"] if pd.notna(row["answer"]) else None,
                messages=_json_list(row.get("messages")),
                options=_json_list(row.get("options")),
            )
            for row in rows
        }


def would_raise(run: Run, step_id: str, rollout: CorrectionRow) -> bool:
    """Whether a rollout that is added from this step's profile counts as right, or as better."""
    if by_reward(rollout) and pd.notna(rollout["reward"]):
        return rollout["rollout_id"] in _better_in(run, step_id)
    return bool(pd.isna(rollout["correct"]) or rollout["correct"])


@lru_cache(maxsize=4)
def _better_in(run: Run, step_id: str) -> set[str]:
    columns = ["rollout_id", "problem_id", "reward"]
    return better_rollouts(run.table("rollouts", step=step_id, columns=columns))


def _json_list(cell: Any) -> list[Any]:
    return json.loads(cell) if isinstance(cell, str) else []
