"""An experiment's config: its schema, and turning what people type into it."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_core import PydanticSerializationError

from ..workbench.analysis import Analysis
from ..workbench.core.errors import InputError, first_line, suggest
from ..workbench.core.values import Value, explain, listed
from ..workbench.data.problems import ProblemSource
from ..workbench.data.prompts import Prompt
from ..workbench.data.readers.rollout_reader import RolloutSource
from ..workbench.data.task import Sampling
from ..workbench.grading.grader import Grading
from ..workbench.models.spec import ModelSpec, PairSpec, require_model_name
from . import user_analyses
from .executors.options import ExecutorOptions
from .for_each import ForEach, repeated
from .registry import built_in, reference_of
from .step_list import StepEntry, step_entries
from .user_analyses import Unloaded, is_users, name_in_config

SECTIONS = ("pair", "problems", "sampling")
"""Those that a step may change for itself."""


class Experiment(Value):
    pair: PairSpec
    """The models."""
    models: dict[str, ModelSpec] = Field(default_factory=dict)
    """Further models, by names that steps use."""
    problems: ProblemSource | None = None
    """May be several named sets. Not needed if no step asks, or if `rollouts` has the prompts."""
    rollouts: RolloutSource | tuple[RolloutSource, ...] | None = None
    """Responses from a file in place of sampling, or a list with a file for each model."""
    prompt: Prompt | None = None
    """By default `chat` if either tokenizer has a chat template, and otherwise `abel`."""
    sampling: Sampling = Sampling()
    """How responses are drawn."""
    grading: Grading = Grading()
    """How they are judged."""
    slice_by: Annotated[tuple[str, ...], BeforeValidator(lambda given: listed(given or ()))] = ()
    """Also give results for each value of these columns. `NAME?` is skipped if it is absent."""
    for_each: ForEach | None = Field(None, exclude=True)
    """`[models, problems]` [repeats the steps](studies.md) for each trained model and each set."""
    executor: ExecutorOptions = ExecutorOptions()
    """`{ray: {workers: 2}}` spreads the run. By default it stays in one process."""
    steps: tuple[Analysis, ...] = ()
    """A list. Each is a name or `FILE.py:Class`, alone or with its keys."""

    @field_validator("models")
    @classmethod
    def _valid_names(cls, models: dict[str, ModelSpec]) -> dict[str, ModelSpec]:
        for name in models:
            require_model_name(name)
        return models

    @field_validator("rollouts", mode="wrap")
    @classmethod
    def _one_for_each_model(cls, given: Any, as_union: Any, info: ValidationInfo) -> Any:
        """Not as a union, whose errors would name the alternative that was not meant."""
        if not isinstance(given, list | tuple):
            return (
                None if given is None else RolloutSource.model_validate(given, context=info.context)
            )
        files = TypeAdapter(tuple[RolloutSource, ...]).validate_python(given, context=info.context)
        roles = [file.policy for file in files]
        if len(files) > 1 and (None in roles or len(set(roles)) < len(roles)):
            raise ValueError(
                "give one file with `policy: base` and one with `policy: rl`. For several files "
                "of one model, use a glob as the `path`"
            )
        if len(files) > 1 and files[0].path == files[1].path:
            fields = [file.model_dump(exclude={"policy"}) for file in files]
            if fields[0] == fields[1]:
                raise ValueError(f"both models have {files[0].path}. Give each its own file")
        return files or None

    @property
    def rollout_files(self) -> list[RolloutSource]:
        return listed(self.rollouts or ())

    def name_of(self, model: ModelSpec) -> str:
        """Its key in `models`, or else what the config wrote."""
        return next((name for name, spec in self.models.items() if spec == model), str(model))

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, and absolute paths. It parses back to this experiment."""
        steps = [{name_in_config(step): _options(step)} for step in self.steps]
        return self.model_dump(mode="json", exclude={"steps"}) | {"steps": steps}

    def brief(self) -> dict[str, Any]:
        """The same without defaults, as a person would write it."""
        config = self.model_dump(mode="json", exclude={"steps"}, exclude_defaults=True)
        if self.prompt and self.prompt.name:  # Its keys default to the named prompt's.
            named = Prompt(name=self.prompt.name).model_dump(mode="json")
            config["prompt"] = _changes(self.prompt.model_dump(mode="json"), named)
            config["prompt"]["name"] = self.prompt.name
        return config | {"steps": [self._brief_step(step) for step in self.steps]}

    def _brief_step(self, step: Analysis) -> str | dict[str, Any]:
        name, whole = name_in_config(step), _options(step)
        options = _options(step, exclude_defaults=True)
        for section in SECTIONS:
            usual = getattr(self, section)
            if whole.get(section) is None:
                options.pop(section, None)
            elif usual:
                changes = _changes(whole[section], usual.model_dump(mode="json"))
                if not {"path", "dataset", "sets"} & changes.keys():
                    options[section] = changes
        [unnamed] = step_entries([name])
        if step.id == unnamed.options["id"]:
            del options["id"]
        return {name: options} if options else name


def _options(step: Analysis, exclude_defaults: bool = False) -> dict[str, Any]:
    if isinstance(step, Unloaded):
        return dict(step.options)
    return step.model_dump(mode="json", by_alias=True, exclude_defaults=exclude_defaults)


def _changes(changed: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in changed.items() if value != usual.get(key)}


def entries_of(raw: dict[str, Any]) -> list[StepEntry]:
    if isinstance(raw.get("steps"), list | tuple) and raw["steps"]:
        return step_entries(raw["steps"])
    if stray := [key for key in raw if key not in Experiment.model_fields]:
        advice = suggest(str(stray[0]), Experiment.model_fields)
        raise InputError(f"The config has an unknown key '{stray[0]}'. {advice}")
    raise InputError("The config needs `steps`, as a list. For example: `steps: [profile]`.")


def parse_without_code(raw: dict[str, Any], folder: Path = Path()) -> Experiment:
    """For showing a config or adding to it. Users' analyses are neither imported nor checked."""
    return parse_experiment(raw, folder, [entry.options["id"] for entry in entries_of(raw)])


def parse_experiment(
    raw: dict[str, Any], folder: Path, unloaded: Collection[str] = ()
) -> Experiment:
    """Validate a config whose paths are relative to `folder`.

    Users' analyses are imported, except those of the steps whose ids are in `unloaded`.
    """
    settings = _validated(Experiment, {k: v for k, v in raw.items() if k != "steps"}, folder, "")
    models = {name: spec.placed(settings.pair.rl) for name, spec in settings.models.items()}
    settings = settings.model_copy(update={"models": models})
    parsed = [_step(entry, settings, folder, unloaded) for entry in entries_of(raw)]
    if settings.for_each:
        with_own_model = [entry.options["id"] for entry in entries_of(raw) if _names_rl(entry)]
        settings, parsed = _study(settings.for_each, settings, parsed, with_own_model)
    parsed = [step if step._uses_rl else _without_rl(step, settings) for step in parsed]
    trainings = {step.id for step in parsed if step.adapter_folder}
    steps, trained = [], list[str]()
    for step in parsed:
        if early := trainings & set(step.model_names) - {*settings.models, *trained}:
            raise InputError(
                f"{step.name_in_messages} uses '{min(early)}' before it is trained. "
                "Move it further down."
            )
        steps.append(step.in_config(trained, list(settings.models)))
        _require_possible(steps[-1], settings, trained)
        if step.adapter_folder:
            trained.append(step.id)
    return settings.model_copy(update={"steps": tuple(steps)})


def _names_rl(entry: StepEntry) -> bool:
    """Once parsed, a step that names the config's own `pair.rl` is like one that inherits it."""
    pair = entry.options.get("pair")
    return isinstance(pair, dict) and "rl" in pair


def _study(
    for_each: ForEach, settings: Experiment, steps: list[Analysis], with_own_model: list[str]
) -> tuple[Experiment, list[Analysis]]:
    """The steps for each model and set, and then the two that hold the models together."""
    if settings.rollouts:
        raise InputError(
            "`for_each` samples each model on each set, and `rollouts` holds one pair's responses. "
            "Remove one of the two."
        )
    named = for_each.named_models(settings.pair, settings.models)
    models = for_each.chosen_models(named, [step.id for step in steps if step.adapter_folder])
    sets = for_each.chosen_sets(settings.problems)
    agreement, summary = built_in()["agreement"], built_in()["summary"]
    closing = [step for step in steps if type(step) is summary] or [summary.of(id="summary")]
    steps = [step for step in steps if type(step) is not summary]
    if len(models) > 1 and settings.problems and agreement not in map(type, steps):
        steps.append(agreement.of(id="agreement"))
    if len(models) > 1:  # Its own default would bring in models that the study leaves out.
        steps = [s.in_config([], list(models)) if type(s) is agreement else s for s in steps]
    if users := [step.id for step in steps if isinstance(step, Unloaded)]:
        raise InputError(
            f"The app cannot apply `for_each` to your own analysis '{users[0]}'. Start this config "
            "with `forkpoint run`."
        )
    steps = repeated(
        [*steps, *closing], settings.pair, settings.problems, models, sets, with_own_model
    )
    return settings.model_copy(update={"models": named, "for_each": None}), steps


def _without_rl(step: Analysis, settings: Experiment) -> Analysis:
    if not (pair := step.pair or settings.pair).rl:
        return step
    alone = pair.model_copy(update={"rl": None, "checkpoints": ()})
    return step.model_copy(update={"pair": alone})


def _step(
    entry: StepEntry, settings: Experiment, folder: Path, unloaded: Collection[str]
) -> Analysis:
    options, place = dict(entry.options), f"steps.{entry.options['id']}"
    for section in SECTIONS:
        override, shared = options.get(section), getattr(settings, section)
        # A step that names other problems does not inherit how the first ones are read.
        if isinstance(override, dict) and shared and not _names_a_source(section, override):
            options[section] = shared.model_dump(mode="json") | override
    if isinstance(entry.kind, type):
        kind = user_analyses.checked(entry.kind, entry.kind.__name__)
    elif entry.kind in built_in():
        kind = built_in()[entry.kind]
    else:
        reference = user_analyses.absolute(reference_of(entry.kind), folder)
        if options["id"] in unloaded:
            stand_in = {"id": options["id"], "reference": reference, "options": options}
            return _validated(Unloaded, stand_in, folder, place)
        kind = user_analyses.load(reference)
    step = _validated(kind, options, folder, place)
    if step.pair and step.pair.rl:
        pair = step.pair.model_copy(update={"rl": step.pair.rl.placed(settings.pair.rl)})
        step = step.model_copy(update={"pair": pair})
    return step


def _names_a_source(section: str, keys: dict[str, Any]) -> bool:
    has_sets = section == "problems" and ProblemSource.set_names_in(keys)
    return bool(has_sets or {"path", "dataset", "sets"} & keys.keys())


def _require_possible(step: Analysis, settings: Experiment, trained: list[str]) -> None:
    try:
        _options(step)
    except PydanticSerializationError as error:
        raise InputError(
            f"{step.name_in_messages} has an option that a run cannot store ({first_line(error)}). "
            "Options are text, numbers, flags, paths, or lists and mappings of those."
        ) from error
    if step.needs_problems and not (step.problems or settings.problems or settings.rollouts):
        raise InputError(
            f"{step.name_in_messages} needs problems, and the config has none. "
            "Add `problems: {path: FILE}`."
        )
    if (step.pair or settings.pair).one_at_a_time and not (step.takes_turns or is_users(step)):
        raise InputError(
            f"{step.name_in_messages} runs two models together, and `pair.one_at_a_time` holds "
            "one. Leave it out, or give it `pair: {one_at_a_time: false}`."
        )
    known = [*settings.models, *trained]
    for model in step.further_models:
        if model not in known:
            advice = "Add it as `models: {NAME: PATH}`, and give the step that NAME."
            raise InputError(
                f"{step.name_in_messages} uses the model '{model}', which `models` does not name. "
                + (suggest(model, known) if known else advice)
            )
    if step.adapter_folder and step.id in ("base", "rl", *settings.models):
        raise InputError(f"'{step.id}' already names a model. Give that step another id.")


def _validated(schema: type[BaseModel], raw: dict[str, Any], folder: Path, place: str) -> Any:
    try:
        return schema.model_validate(raw, context={"folder": folder})
    except ValidationError as error:
        raise InputError(explain(error, place)) from error
