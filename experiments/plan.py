"""Everything that can be checked before a model is loaded, cheapest first."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError
from ..workbench.core.values import digest
from ..workbench.data.problem import Problem
from ..workbench.data.prompts import Prompt
from ..workbench.data.task import Task
from ..workbench.grading.grader import grader_for
from ..workbench.models.spec import PairSpec
from ..workbench.selection.decisions import DecisionAnalysis
from ..workbench.storage.run import Run
from ..workbench.storage.shard_store import ShardStore
from ..workbench.storage.writer import previous_run
from .config import Experiment
from .outdated import engine_of, outdated_warnings
from .problem_sets import ProblemSets
from .run_models import RunModels
from .slicing import Slicing
from .user_analyses import is_users
from .user_code import code_fingerprint

if TYPE_CHECKING:
    from ..workbench.pair.model_pair import ModelPair
    from ..workbench.rollouts.executor import Executor
    from ..workbench.rollouts.imported import ImportedRollouts
    from ..workbench.workspace import FileTask, Workspace


class Plan:
    """Each step with its workspace."""

    def __init__(
        self,
        experiment: Experiment,
        folder: Path,
        pairs: "dict[PairSpec, ModelPair] | None" = None,
        follows: Run | None = None,
        finished_profile: Callable[..., pd.DataFrame] | None = None,
    ) -> None:
        """`pairs` keeps models loaded from one plan to the next.

        `dtype: auto` means what it did in the run that this `follows`, by default the folder's own.
        Named decisions are read from `finished_profile`, if there is one.
        """
        previous = previous_run(folder)
        self.engine = engine_of(previous)
        self._experiment, self._folder = experiment, folder
        self._finished_profile, self._shared = finished_profile, dict[Any, Any]()
        self._problems = ProblemSets(experiment, follows or previous)
        self.slicing = Slicing(experiment, self._problems)
        self.warnings = self._problems.warnings() + self.slicing.warnings
        grader_for(experiment.grading).check()
        self.executor = _executor(experiment, folder)
        needs_weights = any(map(self._needs_weights, experiment.steps))
        self._models = RunModels(experiment, folder, pairs, follows or previous, needs_weights)
        self.steps = [(step, self._workspace(step)) for step in experiment.steps]
        read = {role for _, workspace in self.steps for role in workspace.setting.files}
        for source, role in zip(experiment.rollout_files, self._problems.files, strict=True):
            if role not in read:
                self.warnings.append(
                    f"No step reads the responses in {source.path}: those here sample for "
                    "themselves, or want another `policy` than `rollouts.policy`."
                )
        self.warnings += _idle_server_warnings(self.steps)

    def check_servers(self) -> None:
        """Before any work, so that a wrong one costs none."""
        for step, workspace in self.steps:
            if workspace.has_problems:
                writers = set(step._writers(list(workspace.pair.members)))
                # A file stands in for sampling, and not for continuing.
                writers -= set() if step._continues else self._in_files(step)
                workspace.rollout_cache.servers.check_new(*sorted(writers))

    def _needs_weights(self, step: Analysis) -> bool:
        pair = step.pair or self._experiment.pair
        roles = ["base", "rl"] if pair.rl else ["base"]
        return step._needs_weights(roles, pair.served.keys(), self._in_files(step))

    def _in_files(self, step: Analysis) -> set[str]:
        return set(self._problems.responses_for(step))

    def trainings_for(self, step: Analysis) -> set[str]:
        """The ids of the steps whose adapters a step uses."""
        return set(step.model_names) & self._models.trainings.keys()

    def rl_name(self, step: Analysis) -> str | None:
        """What the config calls the step's trained model, if it has one."""
        pair = step.pair or self._experiment.pair
        return self._experiment.name_of(pair.rl) if pair.rl else None

    def ready(self, number: int) -> "tuple[Analysis, Workspace]":
        """A step whose turn has come: over the real adapters, and with the devices to itself."""
        step, workspace = self.steps[number]
        if trainings := self.trainings_for(step):
            self._models.trained |= trainings
            workspace = self._workspace(step)
            self.steps[number] = step, workspace
        for space in (workspace, workspace.setting.chooser or workspace):
            space.pair.pool.before_loading = self.executor.free_devices
        if not step.runs_models:
            self.executor.free_devices()
        for _, other in self.steps:
            if other.pair is not workspace.pair:
                other.pair.unload()
        return step, workspace

    def _workspace(self, step: Analysis, store: ShardStore | None = None) -> "Workspace":
        from ..workbench.workspace import RunSetting, Workspace

        usual, store = self._experiment.pair, store or ShardStore(self._folder, step.id)
        for name in sorted(self.trainings_for(step)):
            self._check_use(step, self._models.trainings[name])
        pair = narrow = self._models.pair(step.pair or usual)
        files = self._files(step, pair)
        task = next((file.task for file in files.values()), None)
        if step.needs_problems and not task:
            imported = self._problems.prompts_for(step)
            task = self._task(step, pair, self._problems_for(step, pair), imported)
            task = imported.prompted(task, pair) if imported else task
        scope = self._scope(step, pair, task)
        for name in step.further_models:
            pair = pair.with_model(name, self._models.named(name))
        pair = step.adapted_pair(pair)
        # A further model can change how the pair's own responses end, and training their dtype.
        if _terms(pair) != _terms(narrow):
            scope += f"{digest(_terms(pair))[:6]}/"
        problems = self._problems
        setting = RunSetting(
            store=store,
            executor=self.executor,
            scope=scope,
            files=files,
            excluded=len(problems.given[step.id]) - len(problems.of[step.id]) if task else 0,
            reserved=problems.reserved_from(step),
            trained=problems.trained() if step.is_evaluation else (),
            finished_profile=self._finished_profile,
            shared=self._shared,
        )
        # A step that needs a profile takes the one that the config asks for anyway.
        profiles = (other.profile_settings for other in self._experiment.steps)
        if profile_settings := next(filter(None, profiles), None):
            setting = replace(setting, profile_settings=profile_settings)
        if isinstance(step, DecisionAnalysis) and task and _only_in_dtype(step.pair, usual):
            # Another dtype would write other responses, and so lose the decisions in question.
            chooser = self._workspace(step.model_copy(update={"pair": None}), store)
            setting = replace(setting, chooser=chooser)
        if is_users(step):
            in_files: list[Any] = [file.imported.fingerprint for file in files.values()]
            given = [setting.profile_settings, *(in_files or [None])]
            setting = replace(setting, code_fingerprint=_fingerprint(step, pair, task, given))
        workspace = Workspace(pair, task, setting)
        samples = step.generating_policy or (step.samples_itself and not step.makes_training_data)
        if task and samples and not setting.imported:
            task.require_no_tools(step.name_in_messages)
        step.check(workspace)
        self.warnings += step._warnings(workspace)
        self.warnings += outdated_warnings(self.engine, pair)
        self.warnings += task.warnings(pair) if task else []
        if task and not setting.imported:
            self.warnings += _context_warnings(pair, task)
        return workspace

    def _files(self, step: Analysis, pair: "ModelPair") -> "dict[str, FileTask]":
        """The files that a step reads, on the problems to which each has a readable response."""
        from ..workbench.workspace import FileTask

        readable = {
            role: file.readable(pair, self._task(step, pair, file.problems, file))
            for role, file in self._problems.responses_for(step).items()
        }
        if not readable:
            if step.needs_problems and step.generating_policy in self._problems.files:
                self.warnings.append(
                    f"{step.name_in_messages} has its own problems or sampling, so it reads no "
                    "file."
                )
            return {}
        ids = [problem.id for problem in self._problems_for(step, pair)]
        ids = [name for name in ids if all(name in file.responses for file in readable.values())]
        if not ids:
            left_out = " ".join(file.left_out for file in readable.values()).strip()
            raise InputError(f"{step.name_in_messages} has no response to read. {left_out}")
        files = {}
        for role, file in readable.items():
            by_id = {problem.id: problem for problem in file.problems}
            task = file.prompted(self._task(step, pair, [by_id[name] for name in ids], file), pair)
            files[role] = FileTask(file, task)
            self.warnings += file.warnings(pair, task)
        return files

    def _check_use(self, step: Analysis, training: Analysis) -> None:
        base = (step.pair or self._experiment.pair).on_cpu().base
        trained_on = (training.pair or self._experiment.pair).on_cpu().base
        if base != trained_on:
            raise InputError(
                f"'{training.id}' is an adapter for {trained_on}, and the step '{step.id}' would "
                f"put it on {base}. Give both steps the same `pair.base`."
            )
        if seen := self._problems.shared(step.id, training):
            if step.is_evaluation:
                raise InputError(
                    f"'{training.id}' is made from {seen:,} problems of the step '{step.id}', "
                    "which needs unseen ones. Give one of them other problems, or split them, as "
                    "in `problems: {path: FILE, parts: {test: 200, train: null}}`."
                )
            self.warnings.append(
                f"'{training.id}' is trained or validated on {seen:,} problems of the step "
                f"'{step.id}'."
            )

    def _problems_for(self, step: Analysis, pair: "ModelPair") -> list[Problem]:
        return self._problems.of[step.id]

    def _task(
        self,
        step: Analysis,
        pair: "ModelPair",
        problems: list[Problem],
        imported: "ImportedRollouts | None",
    ) -> Task:
        experiment = self._experiment
        prompt = experiment.prompt
        if prompt is None and imported and not imported.needs_prompt:
            prompt = Prompt()  # So that no named prompt's stop strings apply.
        elif prompt is None:
            prompt = Prompt(name="chat" if pair.tokenizer.chat_template else "abel")
            self.warnings.append(
                f"The config has no `prompt`, so the named prompt '{prompt.name}' is used."
            )
        sampling = step.sampling or experiment.sampling
        return step.adapted_task(Task(problems, prompt, sampling, experiment.grading))

    def _scope(self, step: Analysis, pair: "ModelPair", task: Task | None) -> str:
        """Empty unless the step's own settings can give other responses than the experiment's."""
        experiment, read, differences = self._experiment, self._problems.read, list[Any]()
        if step.pair and step.pair.on_cpu() != experiment.pair.on_cpu():
            differences.append(pair.fingerprint(*pair.members))
        if step.problems and not (
            experiment.problems and read(experiment.problems) == read(step.problems)
        ):
            differences.append([problem.identity for problem in read(step.problems)])
        if task and task.sampling.unbatched != experiment.sampling.unbatched:
            differences.append(task.sampling.unbatched)
        return f"{digest(differences)[:6]}/" if differences else ""


def _executor(experiment: Experiment, folder: Path) -> "Executor":
    from ..workbench.rollouts.executor import Executor
    from .executors.ray_executor import RayExecutor

    return RayExecutor(options, folder) if (options := experiment.executor.ray) else Executor()


def _fingerprint(step: Analysis, pair: "ModelPair", task: Task | None, given: Any) -> str:
    """All that a user's analysis can depend on, short of the files that it opens itself."""
    from ..workbench.rollouts.server_use import server_keys

    options = step.model_dump(mode="json", exclude={"id", "pair", "problems", "sampling"})
    models = pair.fingerprint(*pair.members)
    inputs = [code_fingerprint(step), options, models, task and task.fingerprint(pair), given]
    return digest(*inputs, *server_keys(pair, pair.members))


def _idle_server_warnings(steps: "list[tuple[Analysis, Workspace]]") -> list[str]:
    served, used = dict[str, None](), set[str]()
    for step, workspace in steps:
        roles = list(workspace.pair.members)
        served |= dict.fromkeys(workspace.pair.servers)
        used.update(roles if is_users(step) else step._writers(roles))
    return [
        f"No step uses the {role} model's server: none here lets that model write alone."
        for role in served
        if role not in used
    ]


def _only_in_dtype(spec: PairSpec | None, usual: PairSpec) -> bool:
    if spec is None or spec == usual:
        return False
    return spec == usual.model_copy(update={"dtype": spec.dtype})


def _terms(pair: "ModelPair") -> list[Any]:
    return [sorted(pair.end_tokens), pair.context_length, pair.precision]


def _context_warnings(pair: "ModelPair", task: Task) -> list[str]:
    cramped = sum(
        task.room(pair, prompt) < task.sampling.max_new_tokens for prompt in task.encode(pair)
    )
    note = (
        f"{cramped:,} prompts leave less than max_new_tokens of the {pair.context_length:,}-token "
        "context, so their responses end sooner."
    )
    return [note] if cramped else []
