"""`train.data`: training on an exported file, in place of sampling and gating.

1. Read the file's rollouts, and tell from each prompt which question it asks.
2. Leave out the questions that are kept for evaluation.
3. Validate on the step's problems that the file does not hold.
"""

import json
import re
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BeforeValidator, ValidationInfo

from ...workbench.core import dependencies
from ...workbench.core.errors import InputError, counted
from ...workbench.core.values import beside_config
from ...workbench.data.matching import QuestionIndex
from ...workbench.data.near_repeats import near_repeats
from ...workbench.data.problem import Problem
from ...workbench.data.problems import question_key
from ...workbench.data.task import Task
from ...workbench.rollouts.clean_split import repeats_warning
from ...workbench.storage.run import CHOICES
from ..export.analysis import planned_exports
from ..export.gating import NothingToKeep
from ..export.reading import count_problems, read_export, require_trainable
from ..export.rows import CorrectionRow, all_ids, written_tokens
from .examples import correction_examples
from .options import TrainOptions, questions_of

if TYPE_CHECKING:
    from ...workbench.workspace import Workspace
    from .data import TrainingSet

_SETTLED_BY_THE_FILE = ("samples", "gate", "max_problems", "keep_shortest", "keep_each")
_PROBLEMS_IN_A_PILOT = 8
_QUESTION_MARKER = "xqxqx"


def _step_or_path(given: Any, info: ValidationInfo) -> Any:
    """A bare word is a step's id, unless an export beside the config has that name."""
    if not isinstance(given, str | Path):
        return given
    if not str(given).strip():
        raise ValueError("name an exported file, or an `export` step")
    path = beside_config(given, info)
    is_export = path.is_file() or (path / "state.json").is_file()
    is_id = isinstance(given, str) and re.fullmatch(r"[\w-]+", given) and not is_export
    return given if is_id else str(path)


DataSource = Annotated[str, BeforeValidator(_step_or_path)]


class _FileProblem(NamedTuple):
    problem: Problem
    keys: set[str]
    """The `question_key` of its question, and of each known question that its prompt holds."""
    rollouts: list[CorrectionRow]


def check_data(source: str, workspace: "Workspace", options: TrainOptions) -> None:
    if options.distils:
        raise InputError("kl_lora learns from the RL model, and not from a file. Remove `data`.")
    if options.samples_again:
        raise InputError(
            "A file is the data of one round. Use `rounds: 1` with it, or remove `data`."
        )
    for name in _SETTLED_BY_THE_FILE:
        if getattr(options, name) != type(options).model_fields[name].default:
            raise InputError(
                f"With `data`, the file has settled `{name}`. Remove it here, and set it when you "
                "export."
            )
    path = _path_of(source, workspace)
    if path not in planned_exports(workspace).values():
        FileData(source, workspace, options).training_set()
    else:  # A step's file is named ID.FORMAT.CONTAINER, and may be hours from being written.
        require_trainable(path.suffixes[-2].removeprefix("."), "The export that `data` names")


def pilot_factor(source: str | None, epochs: float) -> float | None:
    """How many times less a pilot trains, if a file and not the problems sets the work."""
    if source is None or not Path(source).is_absolute() or not Path(source).exists():
        return None
    return max(1, epochs * count_problems(Path(source)) / _PROBLEMS_IN_A_PILOT)


def data_warnings(source: str, workspace: "Workspace", options: TrainOptions) -> list[str]:
    """Of near repeats. An export that has yet to run gives its own."""
    if _path_of(source, workspace) in planned_exports(workspace).values():
        return _choices_warning(_path_of(source, workspace), workspace.store.folder)
    file = FileData(source, workspace, options)
    kinds = {"evaluation": workspace.setting.reserved, "validation": file.validation.problems}
    return [
        warning
        for kind, problems in kinds.items()
        for warning in repeats_warning(near_repeats(problems, file.problems), len(problems), kind)
    ]


def _choices_warning(export: Path, run: Path) -> list[str]:
    step_id = export.name.rsplit(".", 2)[0]
    dependencies.on_path(path := run / CHOICES)
    try:
        choices = json.loads(path.read_bytes())
        is_curated = choices.get("edits") or {step_id, ""} & choices.get("settings", {}).keys()
    except (OSError, ValueError, AttributeError):  # The app says so if it is damaged.
        return []
    warning = (
        f"Training on the step '{step_id}' uses the choices that were made in the app only if they "
        "are in that step's `choices`. To train on the stored ones, write them with "
        f"`forkpoint export RUN --step {step_id} --out FILE`, and give that file as `data`."
    )
    return [warning] if is_curated else []


class FileData:
    """What a training takes from a file, and what it validates on."""

    def __init__(self, source: str, workspace: "Workspace", options: TrainOptions) -> None:
        self._path, self._options = _path_of(source, workspace), options
        self._task, reserved = workspace.task, workspace.setting.reserved
        if not self._path.exists() and self._path in planned_exports(workspace).values():
            raise InputError(
                "The export that `data` names found nothing to keep, and wrote no "
                f"{self._path.name}. Run `forkpoint show` on this run to see what to change."
            )
        self._format, rollouts = read_export(self._path, workspace.pair.tokenizer)
        if (longest := max(len(all_ids(row)) for row in rollouts)) > workspace.pair.context_length:
            raise InputError(
                f"{self._path} has a row of {longest:,} tokens, and the base's context holds "
                f"{workspace.pair.context_length:,}. Use the base that the file's card names."
            )
        problems, self._asked_otherwise = _by_question(rollouts, workspace)
        if getattr(options, "drop_near_repeats", False):
            close = near_repeats((entry.problem for entry in problems), reserved)
            reserved = [*reserved, *(repeat.problem for repeat in close)]
        unreserved = _without(problems, {question_key(problem.question) for problem in reserved})
        self.validation = _validation_task(self._task, unreserved, options)
        self._kept = _without(unreserved, set(questions_of(self.validation)))
        self._in_file = len(problems)
        self._for_evaluation = len(problems) - len(unreserved)
        self._for_validation = len(unreserved) - len(self._kept)
        if not self._kept:
            raise InputError(
                f"Every problem in {self._path} is kept for evaluation or validation. Export from "
                "other problems, or evaluate on others."
            )

    @property
    def problems(self) -> list[Problem]:
        return [entry.problem for entry in self._kept]

    def training_set(self) -> "TrainingSet":
        from .data import TrainingSet

        every = (correction_examples(entry.rollouts, self._options) for entry in self._kept)
        problems = [examples for examples in every if examples]
        if not problems:
            raise NothingToKeep(
                f"{self._path} has no decision that the method {self._options.method} learns from. "
                "Use another `method`, or export as reasonmaxxer with a wider gate."
            )
        rollouts = [row for entry in self._kept for row in entry.rollouts]
        counts: dict[str, Any] = {
            "method": self._options.method,
            "outcome": self._task.grading.outcome,
            "sampled_problems": self._in_file,
            "problems": len(problems),
            "rollouts": sum(map(len, problems)),
            "data": self._path.name,
            "data_notes": " ".join(self._notes(len(self._kept) - len(problems))),
        }
        if self._format == "reasonmaxxer":  # The others do not say where a response starts.
            decisions = sum(len(row["decisions"]) for row in rollouts)
            counts["gated_share"] = decisions / written_tokens(rollouts)
        return TrainingSet(problems, counts, [])

    def _notes(self, idle: int) -> list[str]:
        reasons = {
            "kept for evaluation": self._for_evaluation,
            "set aside for validation, which has too few others": self._for_validation,
            "with no decision that this method learns from": idle,
        }
        notes = []
        if listed := "; ".join(f"{count:,} {why}" for why, count in reasons.items() if count):
            notes.append(f"Left out of its {counted(self._in_file, 'problem')}: {listed}.")
        rollouts = (row for entry in self._kept for row in entry.rollouts)
        if contrary := sum(map(_contradicts_its_verdict, rollouts)):
            column = "`advantage`" if self._options.method == "reasonmaxxer" else "the verdict"
            notes.append(
                f"In {counted(contrary, 'row')}, the sign of `advantage` contradicts the verdict. "
                f"This method goes by {column}."
            )
        if self._format in ("dpo", "kto"):
            notes.append(
                f"Every token of a continuation was raised or lowered. That is not "
                f"{self._format.upper()}'s loss, which the file's card shows how to use."
            )
        elif self._options.method == "rft":
            notes.append("It raised only the tokens that the file marks in right responses.")
        if self.validation.problems != self._options.split(self._task)[1].problems:
            notes.append(
                "Validation took problems that the file does not hold. An export passes over "
                "those that the base always or never solves, so their score may be untypical."
            )
        if self._asked_otherwise:
            notes.append(
                f"It asks {counted(self._asked_otherwise, 'problem')} with another prompt or "
                "tokenizer than validation has. Check `prompt` and `pair.base` against its card."
            )
        return [*notes, "The cost leaves out making the file."]


def _path_of(source: str, workspace: "Workspace") -> Path:
    exports = planned_exports(workspace)
    if source in exports or Path(source).is_absolute():
        return exports.get(source, Path(source))
    earlier = f" The earlier exports are: {', '.join(exports)}." if exports else ""
    raise InputError(
        f"`data` is '{source}', which is no file, and no `export` step before this one.{earlier}"
    )


def _by_question(
    rollouts: list[CorrectionRow], workspace: "Workspace"
) -> tuple[list[_FileProblem], int]:
    """The file's problems in the task's order, and how many of them have another prompt."""
    task, pair = workspace.task, workspace.pair
    known = QuestionIndex([*task.problems, *workspace.setting.reserved])

    def decoded(ids: Sequence[int]) -> str:
        return pair.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    template = decoded(task.prompt.encode(_QUESTION_MARKER, pair.tokenizer))
    before, _, after = template.partition(_QUESTION_MARKER)
    usual_prompts = {
        question_key(problem.question): decoded(encoded.prompt_ids)
        for problem, encoded in zip(task.problems, task.encode(pair), strict=True)
    }

    @cache
    def asked_in(prompt: str) -> tuple[str | None, tuple[Problem, ...]]:
        """The question if the prompt is the task's, and the known questions that it holds."""
        text = prompt.removeprefix(before)
        held = tuple(match.problem for match in known.within(text))
        for problem in reversed(held):
            usual = usual_prompts.get(question_key(problem.question))
            if usual and prompt.startswith(usual):
                return problem.question, (problem,)
        if prompt.startswith(before) and after in text:
            return text.partition(after)[0] if after else text, held
        return None, held

    grouped: dict[tuple[str, str], _FileProblem] = {}
    asked_otherwise = 0
    for row in sorted(rollouts, key=lambda row: row["sample_index"]):
        question, held = asked_in(prompt := decoded(row["prompt_ids"]))
        known_question = question or (held[-1].question if held else "")
        # Files that were joined may use one id for two questions.
        name = (row["problem_id"], known_question or ("" if row["problem_id"] else prompt))
        if name not in grouped:
            text = known_question or prompt
            answer = next((problem.answer for problem in held if problem.question == text), None)
            problem = Problem(row["problem_id"], text, answer)
            grouped[name] = _FileProblem(problem, {question_key(text)}, [])
            asked_otherwise += question is None
        grouped[name].keys.update(question_key(problem.question) for problem in held)
        grouped[name].rollouts.append(row)
    order = {(problem.id, problem.question): n for n, problem in enumerate(task.problems)}
    names = sorted(grouped, key=lambda name: (order.get(name, len(order)), name))
    return [grouped[name] for name in names], asked_otherwise


def _contradicts_its_verdict(row: CorrectionRow) -> bool:
    """As when someone has mended a row's `correct`, and left its advantage."""
    return row["better"] is not None and row["advantage"] * (1 if row["better"] else -1) < 0


def _without(problems: list[_FileProblem], keys: Set[str]) -> list[_FileProblem]:
    return [entry for entry in problems if entry.keys.isdisjoint(keys)]


def _validation_task(task: Task, in_file: list[_FileProblem], options: TrainOptions) -> Task:
    """As many problems as usual. The file gives up some only if under half are outside it."""
    _, usual = options.split(task)
    count, trained = len(questions_of(usual)), {key for entry in in_file for key in entry.keys}
    outside = [key for key in questions_of(task) if key not in trained]
    if 2 * len(outside) < count:
        outside += [key for key in questions_of(task) if key in trained]
    aside = set(outside[:count])
    return replace(usual, problems=[p for p in task.problems if question_key(p.question) in aside])
