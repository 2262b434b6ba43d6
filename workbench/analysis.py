"""What every analysis declares: its options, its work, and what it has to say.

An analysis is a frozen value whose fields are its options. As a step of a run it works in the
run's folder. As a Python function it works in memory. The code is the same.
"""

import re
import warnings
from abc import abstractmethod
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field

from .core.errors import InputError, counted
from .core.values import Value, listed
from .data.near_repeats import near_repeats
from .data.problem import Problem
from .data.problems import ProblemSource
from .data.task import Sampling, Task
from .findings.outcome import Outcome
from .grading.grader import grader_for
from .models.spec import PairSpec

if TYPE_CHECKING:
    import pandas as pd

    from .pair.model_pair import ModelPair
    from .workspace import Workspace


class NothingToAnalyse(InputError):
    """The models give an analysis nothing to work on. In a run, that is the step's finding."""

    def __init__(self, reason: str, **summary: Any) -> None:
        super().__init__(reason)
        self.summary = summary


def snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


def policy_option(policy: str | None, model: str | None) -> dict[str, str]:
    """The option `policy`, if a function was given it under that name or as `model`."""
    if policy is not None and model is not None:
        raise InputError("`model` is another name for `policy`. Give one of them, not both.")
    given = model if policy is None else policy
    return {} if given is None else {"policy": given}


class Analysis(Value):
    """Subclass this, add a field for each option, and write `run`."""

    name: ClassVar[str]
    """By default the class's name, in snake case."""
    topic: ClassVar[str]
    """Its page of the app, and its part of the report. By default the name, capitalised."""
    needs_problems: ClassVar[bool] = True

    # The rest tells a run how to plan for the built-in analyses, and is not public. Users
    # cannot give these names to their options, so any further one must start with an underscore.
    offer: ClassVar[str] = ""
    """What it gives, for its page to offer it to a run that lacks it."""
    takes_turns: ClassVar[bool] = False
    """Whether it can work with one model loaded at a time."""
    runs_models: ClassVar[bool] = True
    samples_itself: ClassVar[bool] = False
    """Whether a file of responses is of no use to it, unless it has a `generating_policy`."""
    usual_part: ClassVar[str] = ""
    """Where the problems have parts, the one that it takes unless it names another."""
    is_evaluation: ClassVar[bool] = False
    """Whether its problems are kept out of all training data."""
    makes_training_data: ClassVar[bool] = False
    leads_headline: ClassVar[bool] = False
    """Whether its clause opens the run's headline."""
    _reads_both_files: ClassVar[bool] = False
    """Whether a file for each model stands for its sampling, although it `samples_itself`."""
    _continues: ClassVar[bool] = False
    """Whether its `_writers` also go on from parts of responses."""
    _uses_rl: ClassVar[bool] = True
    """If not, a run gives it the pair without its RL model."""
    _reads_steps: ClassVar[bool] = False
    """Whether it depends on the results of all the steps before it."""
    config_only: ClassVar[frozenset[str]] = frozenset({"id", "pair", "problems", "sampling"})
    """The options that mean nothing outside a run."""

    id: str = Field("", pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]*$")
    """By default the step's name; a second one is `NAME_2`."""
    pair: PairSpec | None = None
    """Keys that replace the experiment's, for this step."""
    problems: ProblemSource | None = None
    """Likewise. With its own `path` or `dataset`, it replaces the whole section."""
    sampling: Sampling | None = None
    """Likewise."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" not in vars(cls):
            cls.name = snake_case(cls.__name__)
        if "topic" not in vars(cls):
            cls.topic = cls.name.replace("_", " ").capitalize()

    def check(self, workspace: "Workspace") -> None:
        """Raise `InputError` now for whatever would stop `run` later. No model may be loaded."""

    @abstractmethod
    def run(self, workspace: "Workspace") -> Any:
        """Do the work. Return an `Outcome`, or a result that `report` turns into one."""

    def report(self, result: Any, workspace: "Workspace") -> Outcome:
        """The findings and charts for what `run` returned."""
        return result

    def apply(self, pair: "ModelPair", task: Task | None = None, **inputs: Any) -> Any:
        """Run in memory, and return what `run` returns. It is passed the `inputs`."""
        from .workspace import Workspace

        if misplaced := self.model_fields_set & self.config_only:
            raise InputError(
                f"`{min(misplaced)}` is an option of the step '{self.name}' in a config, and has "
                "no meaning in this call. Leave it out."
            )
        workspace = Workspace(self.adapted_pair(pair), task and self.adapted_task(task))
        self.check(workspace)
        workspace.warn_of_prompts()
        for warning in self._warnings(workspace):
            warnings.warn(warning, stacklevel=3)
        if task:
            grader_for(task.grading).check()
        return self.run(workspace, **inputs)

    @property
    def name_in_messages(self) -> str:
        """How an error message that starts with this analysis calls it."""
        return f"The step '{self.id}'" if self.id else f"`{self.name}`"

    @property
    def generating_policy(self) -> str | None:
        """The one model whose responses it only reads, so that a file can supply them."""
        return None

    @property
    def named_rollouts(self) -> tuple[str, ...]:
        """The ids of responses or problems that its options name."""
        return ()

    @property
    def further_models(self) -> tuple[str, ...]:
        """Which of the config's `models`, or of the adapters that it trains, this needs."""
        return ()

    @property
    def model_names(self) -> tuple[str, ...]:
        """All that may name one of those: the step's `pair.rl` can too."""
        rl = self.pair and self.pair.rl
        return (*self.further_models, *([rl.path] if rl else ()))

    @property
    def adapter_folder(self) -> str | None:
        """Where in the run it writes an adapter, which later steps then name by this step's id."""
        return None

    @property
    def profile_settings(self) -> tuple[int, float] | None:
        """The top-k and top-p of its profile, if other steps should share that profile."""
        return None

    def in_config(self, trained: Sequence[str], models: Sequence[str]) -> Self:
        """Itself, with the defaults that depend on earlier trainings and the config's `models`."""
        return self

    def adapted_task(self, task: Task) -> Task:
        """The task as this analysis samples it, whatever `sampling` says."""
        return task

    def adapted_pair(self, pair: "ModelPair") -> "ModelPair":
        return pair

    def _repeats_for(self) -> set[str]:
        """Which of `models` and `problems` a config's `for_each` applies to it."""
        return {"models", "problems"} if self.needs_problems else {"models"}

    def _unloads_further_models(self) -> bool:
        """Whether it frees each of its `further_models` before it loads the next."""
        return False

    def _warnings(self, workspace: "Workspace") -> list[str]:
        """What the user should know before the work starts. No model may be loaded."""
        return []

    def _writers(self, roles: Sequence[str]) -> Sequence[str]:
        """Which of the pair's members write alone in it, and so may do that on their servers."""
        return [self.generating_policy] if self.generating_policy else []

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        """Whether it runs a model here, although some have servers, or responses in files."""
        return True

    def _learns_from(self, problems: Sequence[Problem]) -> Sequence[Problem]:
        """Given its own problems, those that the model in its `adapter_folder` has seen."""
        return problems

    def _for_pilot(self) -> tuple[Self, float] | None:
        """If options fix how much work it does: itself with less, and how many times less."""
        return None

    def _to_slice(self, result: Any) -> "pd.DataFrame":
        """The responses for `slice_by`, which applies to the analyses that override this."""
        raise NotImplementedError


class GradedAnalysis(Analysis):
    """An analysis that needs verdicts on responses, and by default both models."""

    samples_itself: ClassVar[bool] = True

    @property
    def roles(self) -> tuple[str, ...]:
        return ("base", "rl")

    def check(self, workspace: "Workspace") -> None:
        workspace.pair.require(*self.roles)
        workspace.task.require_answers(self.name_in_messages)


class TrainingAnalysis(Analysis):
    """An analysis whose problems end up in training. It gets none that is kept for evaluation."""

    usual_part: ClassVar[str] = "train"
    makes_training_data: ClassVar[bool] = True
    config_only: ClassVar[frozenset[str]] = Analysis.config_only | {"exclude", "drop_near_repeats"}

    exclude: Annotated[tuple[ProblemSource, ...], BeforeValidator(listed)] = ()
    """Further problems to keep out, such as a benchmark that is scored elsewhere."""
    drop_near_repeats: bool = False
    """Also keep out the problems that nearly repeat one that is kept for evaluation."""

    def _repeats_for(self) -> set[str]:
        """Other steps name it by its id, so there is only one."""
        return set()

    def _warnings(self, workspace: "Workspace") -> list[str]:
        from .rollouts.clean_split import repeats_warning

        reserved = workspace.setting.reserved
        repeats = near_repeats(reserved, workspace.task.problems)
        return repeats_warning(repeats, len(reserved), "evaluation")

    def exclusion_note(self, workspace: "Workspace") -> list[str]:
        count = workspace.setting.excluded
        reason = "kept for evaluation" + " or close to one that is" * self.drop_near_repeats
        return [f"Left out, as {reason}: {counted(count, 'problem')}."] if count else []
