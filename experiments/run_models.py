"""The models that a config names. Until an adapter has been trained, the base stands in for it."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..workbench.core.errors import InputError
from ..workbench.models.spec import ModelSpec, PairSpec
from ..workbench.storage.run import Run
from .config import Experiment
from .outdated import engine_of
from .stored import automatic_dtypes

if TYPE_CHECKING:
    from ..workbench.pair.files import PairFiles
    from ..workbench.pair.model_pair import ModelPair


class RunModels:
    def __init__(
        self,
        experiment: Experiment,
        folder: Path,
        pairs: "dict[PairSpec, ModelPair] | None",
        follows: Run | None,
        needs_weights: bool,
    ) -> None:
        """Without `needs_weights`, servers and files do all the models' work."""
        self._needs_weights = needs_weights
        self.trainings = {step.id: step for step in experiment.steps if step.adapter_folder}
        self.trained: set[str] = set()
        """The ids of those whose adapters are there."""
        self._experiment, self._folder, self._follows = experiment, folder, follows
        self._pairs = {} if pairs is None else pairs

    def named(self, name: str) -> ModelSpec:
        """One of the config's `models`, or the adapter of the step with this id."""
        models = self._experiment.models
        if name not in self.trainings:
            spec = models[name]
            is_edit_of_another = spec.edit and spec.path != name and spec.path in models
            return models[spec.path].edited(spec.edit) if is_edit_of_another else spec
        training = self.trainings[name]
        if name in self.trained:
            return ModelSpec(path=str(self._folder.resolve() / str(training.adapter_folder)))
        return (training.pair or self._experiment.pair).base.model_copy(update={"server": None})

    def pair(self, spec: PairSpec) -> "ModelPair":
        """Steps with the same spec get the same pair, and so share what is loaded."""
        as_written = spec.rl
        if spec.rl and (name := spec.rl.path) in (*self.trainings, *self._experiment.models):
            stands_in = name in self.trainings.keys() - self.trained
            rl = self.named(name).edited(None if stands_in else spec.rl.edit)
            server = None if stands_in else spec.rl.server or rl.server
            rl = rl.model_copy(update={"device": spec.rl.device or rl.device, "server": server})
            changes = {"rl": rl, "allow_identical": spec.allow_identical or stands_in}
            spec = spec.model_copy(update=changes)
            if stands_in:
                return self._opened(spec)
        if spec not in self._pairs or not self._has_its_dtype(self._pairs[spec]):
            try:
                self._pairs[spec] = self._opened(spec).checked()
            except InputError as error:
                trained = {step.pair.rl for step in self._experiment.steps if step.pair}
                if not as_written or not trained - {None, self._experiment.pair.rl}:
                    raise
                name = self._experiment.name_of(as_written)
                raise InputError(f"{error} (This pair's trained model is {name}.)") from error
        return self._pairs[spec]

    def _opened(self, spec: PairSpec) -> "ModelPair":
        from ..workbench.pair.model_pair import ModelPair

        pair = ModelPair(
            spec,
            began_in=self._earlier_dtypes,
            may_try_weights=self._needs_weights,
            may_lack_weights=not self._needs_weights,
        )
        pair.files.keeps_declared_length = engine_of(self._follows) == 1
        return pair

    def _has_its_dtype(self, pair: "ModelPair") -> bool:
        earlier = self._earlier_dtypes(pair.files).get(tuple(pair.members))
        return earlier in (None, pair.precision)

    def _earlier_dtypes(self, files: "PairFiles") -> dict[tuple[str, ...], str]:
        if not self._follows or files.spec.dtype != "auto":
            return {}
        rl = files.members.get("rl")
        whole = rl.fingerprint if rl and not rl.adapted and not rl.spec.edit else None
        return automatic_dtypes(self._follows, files.members["base"].fingerprint, whole)
