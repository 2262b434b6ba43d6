"""What a training returns."""

import json
import math
from typing import Any, NamedTuple

import pandas as pd

from ...workbench.core.errors import counted
from ...workbench.findings.charts import Chart, Series
from ...workbench.findings.measure import Measure
from ...workbench.rollouts.clean_split import clean_findings
from ...workbench.stats.intervals import Estimate


class TrainResult(NamedTuple):
    training_curve: pd.DataFrame
    """A row for the base, and one for each checkpoint, on the validation problems."""
    training_data: pd.DataFrame
    """A row for each round."""
    training_costs: pd.DataFrame

    @property
    def chosen(self) -> Any:
        """The curve's row for the adapter that was written."""
        return self.training_curve[self.training_curve.chosen].iloc[0]

    @property
    def measure(self) -> Measure:
        """What the curve's `accuracy` and `gain` are in."""
        return Measure.of(self.training_data)

    @property
    def beat_base(self) -> bool:
        return bool(self.chosen.gain > 0)

    @property
    def sampled_tokens(self) -> int | None:
        """With `rounds`: all that models wrote for it, in validation too."""
        if self.training_data["round"].isna().any():
            return None
        tokens = self.training_costs.set_index("phase").tokens
        return int(tokens["sampling"] + tokens["validation"])

    def findings(self) -> list[str]:
        clean = clean_findings({"it": self.training_data.iloc[0]}, self.measure, "validation")
        data = [self._data_used(row) for _, row in self.training_data.iterrows()]
        learnt = self.training_data.problems > 0
        if not learnt.iloc[-1]:
            data[-1] += " So training ended there."
        if learnt.iloc[:-1].any():
            data.append(
                "Later rounds sampled from the model in training, so this is not purely offline."
            )
        return [self.verdict(), self._best_checkpoint(), *clean, *data, self._cost()]

    def verdict(self) -> str:
        if not self.beat_base:
            return "Training did not beat the base. Try more problems, or another `learning_rate`."
        if self.chosen.gain_low > 0:
            return "Training beat the base on the validation problems."
        return "Training is ahead of the base on the validation problems, but that may be noise."

    def card(self, base: str) -> str:
        lines = "\n".join(f"- {finding}" for finding in self.findings())
        return (
            f"---\nbase_model: {json.dumps(base)}\nlibrary_name: peft\n---\n\n"
            f"A LoRA adapter trained by forkpoint.\n\n{lines}\n"
        )

    def charts(self) -> list[Chart]:
        curve = self.training_curve
        accuracy = [Series.of("trained", curve, "steps_done", "accuracy")]
        loss = [Series.of("loss", curve[1:], "steps_done", "loss", None)]
        note, levels = f"Step {self.chosen.steps_done} was chosen", {"base": curve.accuracy.iloc[0]}
        name, percent = self.measure.name, self.measure.percent()
        return [
            Chart(f"Validation {name}", "line", "step", name, accuracy, percent, levels, note=note),
            Chart("Training loss", "line", "step", "mean since the last checkpoint (nats)", loss),
        ]

    def _best_checkpoint(self) -> str:
        curve, best, measure = self.training_curve, self.chosen, self.measure
        scores = measure.scores(Estimate(best.accuracy, math.nan, math.nan))
        checkpoints = counted(len(curve) - 1, "checkpoint")
        which, caveat = f"The best of {checkpoints}", "Picking the best flatters it; "
        if len(self.training_data) > 1:
            which = f"The adapter of round {best['round']}"
            caveat = "It is the last round that no other clearly beat; "
        elif len(curve) == 2 and pd.notna(best["round"]):
            which, caveat = "The adapter", ""
        return (
            f"{which}, at step {best.steps_done} of "
            f"{curve.steps_done.max()}, {scores} {measure.among('responses')} to "
            f"{counted(best.problems, 'problem')} set aside, against the base's "
            f"{measure.value(curve.accuracy.iloc[0])}: "
            f"{measure.difference(Estimate.of(best, 'gain'))}. {caveat}"
            "`compare` measures it on unseen problems."
        )

    def _data_used(self, data: pd.Series) -> str:
        problems = counted(data.problems, "problem")
        if pd.notna(data.get("data")):
            source = f"{counted(data.rollouts, 'response')} to {problems} in {data['data']}"
            return f"The method {data.method} learnt from {source}. {data.data_notes}"
        learner, noun = f"The method {data.method}", "base response"
        if pd.notna(data["round"]):
            noun = noun if data["round"] == 1 else "response"
            skipped = f", and skipped {data.solved_problems:,} that were always solved"
            learner = (
                f"Round {data['round']} sampled {counted(data.sampled_rollouts, 'response')} to "
                f"{counted(data.sampled_problems, 'problem')}{skipped * bool(data.solved_problems)}"
                f". {learner}"
            )
        if not data.problems:
            return f"{learner} had nothing to learn from."
        if data.method == "kl_lora":
            source = f"{counted(data.rollouts, 'response')} of RL's to {problems}"
        elif data.method == "rft":
            kind = "best" if self.measure.is_reward else "right"
            source = f"every token of {counted(data.rollouts, f'{kind} {noun}')} to {problems}"
        else:
            mixed = "rewards that differ" if self.measure.is_reward else "both outcomes"
            source = (
                f"{counted(data.rollouts, noun)} to {problems} "
                f"({data.mixed_problems:,} of {data.sampled_problems:,} have {mixed}), "
                f"{data.gate}: {data.gated_share:.0%} of their tokens"
            )
        return f"{learner} learnt from {source}."

    def _cost(self) -> str:
        costs = self.training_costs
        phases = ", ".join(f"{row.phase} {row.seconds:,.0f}" for row in costs.itertuples())
        text = f"It cost {costs.tokens.sum():,} tokens and {costs.seconds.sum():,.0f} s: {phases}."
        if self.sampled_tokens:
            text += f" It sampled {self.sampled_tokens:,} of those tokens, counting validation."
        return text
