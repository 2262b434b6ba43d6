"""Which problems each step gets. No step that trains gets one that is kept for evaluation."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from typing import TYPE_CHECKING

from ..workbench.analysis import Analysis, TrainingAnalysis
from ..workbench.core.errors import InputError, counted, suggest
from ..workbench.data.problem import Problem
from ..workbench.data.problems import ProblemSource, oddities, question_key, unshown_context
from ..workbench.data.readers.report import ReadingReport
from ..workbench.data.readers.rollout_reader import MARK
from ..workbench.data.reserved import without_reserved
from ..workbench.stats.intervals import FEW_PROBLEMS
from ..workbench.storage.run import Run
from .config import Experiment
from .outdated import EarlierAsking, engine_of

if TYPE_CHECKING:
    from ..workbench.rollouts.imported import ImportedRollouts


class ProblemSets:
    def __init__(self, experiment: Experiment, previous: Run | None = None) -> None:
        self._experiment = experiment
        self._earlier = EarlierAsking(previous, experiment.prompt)
        self._reports: list[ReadingReport] = []
        self.read: Callable[[ProblemSource], list[Problem]] = cache(self._read)
        steps = [step for step in experiment.steps if step.needs_problems]
        self.files = self._read_files(previous) if experiment.rollouts else {}
        """By role, the files of responses."""
        self._pairing_warnings: list[str] = []
        if len(self.files) > 1:
            from ..workbench.rollouts.file_pairing import pair_files

            self._pairing_warnings = pair_files(*self.files.values())
        self.given = {step.id: self._given(step) for step in steps}
        self.of = {step.id: self._without_evaluation(step) for step in steps}

    def warnings(self) -> list[str]:
        notes = [note for report in self._reports for note in report.notes]
        notes += self._earlier.warnings() + self._pairing_warnings
        notes += self._uncut_warnings()
        prompt = self._experiment.prompt
        template = f"{prompt.system}{prompt.template}" if prompt else ""
        for step in self._experiment.steps:
            notes += oddities(problems := self.of.get(step.id, []))
            notes += [] if self.prompts_for(step) else unshown_context(problems, template)
        return notes + [
            f"With only {counted(len(problems), 'problem')}, intervals are too rough to support a "
            f"claim. Use {FEW_PROBLEMS} or more."
            for problems in self.of.values()
            if len(problems) < FEW_PROBLEMS
        ]

    def shared(self, first: str, training: Analysis) -> int:
        """How many of one step's problems the model that another step makes has seen."""
        seen = {question_key(p.question) for p in training._learns_from(self.of[training.id])}
        return sum(question_key(problem.question) in seen for problem in self.of.get(first, ()))

    def responses_for(self, step: Analysis) -> "dict[str, ImportedRollouts]":
        """By role, the files that stand for this step's sampling."""
        usual = self._experiment.sampling
        has_other_draws = step.sampling and step.sampling.unbatched != usual.unbatched
        if not self.files or not step.needs_problems or step.problems or has_other_draws:
            return {}
        roles: Collection[str | None] = [step.generating_policy]
        if names := [name for name in step.named_rollouts if name.startswith(MARK)]:
            roles = self.files.keys() & {name.split("/")[1] for name in names} or [*self.files][:1]
        elif step.generating_policy is None:
            reads_both = step._reads_both_files and len(self.files) > 1
            roles = self.files if reads_both or not step.samples_itself else ()
        return {role: file for role, file in self.files.items() if role in roles}

    def prompts_for(self, step: Analysis) -> "ImportedRollouts | None":
        """The file whose prompts are this step's problems. Of two, it is the first."""
        has_none = not (step.problems or self._experiment.problems)
        files = self.responses_for(step) or (self.files if has_none else {})
        return next(iter(files.values()), None)

    def _uncut_warnings(self) -> list[str]:
        problems = self._experiment.problems
        is_cut = problems and any(p.limit or p.skip or p.part for p in problems.members.values())
        readers = [f"'{step.id}'" for step in self._experiment.steps if self.responses_for(step)]
        note = (
            f"The `limit`, `skip` and `part` of `problems` do not apply to {', '.join(readers)}, "
            "where a file of responses stands for sampling. Use that file's own `limit`."
        )
        return [note] if is_cut and readers else []

    def _read_files(self, previous: Run | None) -> "dict[str, ImportedRollouts]":
        from ..workbench.rollouts.imported import ImportedRollouts

        experiment, files = self._experiment, {}
        whole = {"skip": 0, "limit": None, "part": None}
        problems = experiment.problems
        problems = problems and problems.with_each(lambda one: one.model_copy(update=whole))
        known = self.read(problems) if problems else []
        wanted = usual_writer(experiment)
        for source in experiment.rollout_files:
            role = source.policy or wanted
            file = files[role] = ImportedRollouts(source.model_copy(update={"policy": role}), known)
            file.is_of_first_release = engine_of(previous) == 1
            if not source.policy and experiment.pair.rl:
                file.notes.append(
                    f"The responses in {source.path.name} are taken to be the {wanted} model's. If "
                    "they are not, set `rollouts.policy`."
                )
        if len(files) > 1 and not experiment.pair.rl:
            raise InputError("`rollouts` has a file for the RL model, so set `pair.rl` too.")
        if len({file.name for file in files.values()}) < len(files):
            for source, file in zip(experiment.rollout_files, files.values(), strict=True):
                file.name = f"{source.path.parent.name}/{file.name}"
        return files

    def _read(self, source: ProblemSource) -> list[Problem]:
        self._reports.append(ReadingReport())
        return self._earlier.kept(source.read(self._reports[-1]))

    def _given(self, step: Analysis) -> list[Problem]:
        if not (imported := self.prompts_for(step)):
            source = source_of(self._experiment, step)
            assert source is not None
            return self.read(source)
        files = self.responses_for(step).values()
        return [p for p in imported.problems if all(p.id in file.responses for file in files)]

    def reserved_from(self, step: Analysis) -> list[Problem]:
        """The problems that a step must not train on."""
        if not isinstance(step, TrainingAnalysis):
            return []
        steps = self._experiment.steps
        sources = self._experiment.problems, *(other.problems for other in steps)
        others = [*step.exclude, *held_out_parts(sources)]
        reserved = [problem for other in others for problem in self.read(other)]
        reserved += [p for other in steps if other.is_evaluation for p in self.given[other.id]]
        return list({problem.question: problem for problem in reserved}.values())

    def trained(self) -> list[Problem]:
        """The problems that any step exports, or makes a model from."""
        return [
            problem
            for step in self._experiment.steps
            if step.makes_training_data or step.adapter_folder
            for problem in step._learns_from(self.of.get(step.id, []))
        ]

    def _without_evaluation(self, step: Analysis) -> list[Problem]:
        if not isinstance(step, TrainingAnalysis):
            return self.given[step.id]
        reserved, are_prompts = self.reserved_from(step), bool(self.prompts_for(step))
        kept = without_reserved(self.given[step.id], reserved, are_prompts, step.drop_near_repeats)
        if not kept:
            raise InputError(
                f"Every problem of the step '{step.id}' is kept for evaluation. Give it problems "
                "of its own, or split them, as in "
                "`problems: {path: FILE, parts: {test: 200, train: null}}`."
            )
        return kept


def source_of(experiment: Experiment, step: Analysis) -> ProblemSource | None:
    """Where a step's problems are read from. None if only a file of responses has them."""

    def usual_part(source: ProblemSource) -> ProblemSource:
        if not source.parts or source.part or not step.usual_part:
            return source
        if step.usual_part not in dict(source.parts):
            raise InputError(
                f"The step '{step.id}' takes the part '{step.usual_part}', and there is none. "
                f"Give it `problems: {{part: NAME}}`. "
                + suggest(step.usual_part, dict(source.parts))
            )
        return source.model_copy(update={"part": step.usual_part})

    given = step.problems or experiment.problems
    return given and given.with_each(usual_part)


def held_out_parts(sources: Iterable[ProblemSource | None]) -> list[ProblemSource]:
    """The whole part `test` of each that has one."""
    return [
        member.model_copy(update={"part": "test", "skip": 0, "limit": None})
        for source in sources
        for member in (source.members.values() if source else ())
        if "test" in dict(member.parts)
    ]


def usual_writer(experiment: Experiment) -> str:
    """Whose responses a file is taken to hold, if it does not say."""
    wanted = (step.generating_policy for step in experiment.steps if step.needs_problems)
    return next(filter(None, wanted), "rl" if experiment.pair.rl else "base")
