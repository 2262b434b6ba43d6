"""Pivotal token search: which single tokens, or sentences, change the chance of success.

The method is from the Phi-4 report (arXiv:2412.08905). The last step is forkpoint's own.

1. Estimate a prefix's chance from a few continuations. Skip a rollout whose prompt's is extreme.
2. Halve the rollout, and go on halving each part over which the chance moves by the threshold.
3. Measure the single tokens that are left again, on fresh draws: the search picks out noise too.

By sentence, a rollout is cut only between sentences. A sentence's change is then its resampling
importance (Thought Anchors, arXiv:2506.19143).
"""

from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd
from pydantic import Field

from ...workbench.analysis import GradedAnalysis, policy_option
from ...workbench.core import limits
from ...workbench.core.errors import InputError, counted, require_columns
from ...workbench.data.task import Task
from ...workbench.findings.outcome import Outcome
from ...workbench.findings.pass_mark import pass_mark_sentences
from ...workbench.models.spec import Role
from ...workbench.stats.authorship import require_no_tools
from ...workbench.stats.intervals import Estimate
from .result import PIVOTAL_TOKENS, PivotalTokensResult, abridged, measure_pivots
from .search import PIVOT_SEARCHES, UNCERTAIN, search_rollouts
from .sentences import sentence_bounds

if TYPE_CHECKING:
    from ...workbench.pair.model_pair import ModelPair
    from ...workbench.workspace import Workspace

Unit = Literal["token", "sentence"]

_SAMPLES = 10
_THRESHOLD = 0.2
_CONFIRM = 40
_PREFIXES_PER_ROUND = 4
_EXAMPLES = 4
_QUOTED_CHARACTERS = 160
_ROLLOUT_COLUMNS = ["rollout_id", "problem_id", "prompt_ids", "token_ids"]


class PivotalTokens(GradedAnalysis):
    topic: ClassVar[str] = "Decisions"
    _continues: ClassVar[bool] = True
    config_only: ClassVar[frozenset[str]] = GradedAnalysis.config_only | {"rollouts"}

    policy: Role = "base"
    """The model that writes the responses, and continues their prefixes."""
    rollouts: int = Field(8, ge=1)
    """How many responses to search: those to the problems with a pass rate nearest one half."""
    samples: int = Field(_SAMPLES, ge=1, le=limits.SAMPLES)
    """Continuations of each prefix, while searching."""
    threshold: float = Field(_THRESHOLD, ge=0.001, le=1)
    """The least change in the chance of success."""
    confirm: int = Field(_CONFIRM, ge=1, le=limits.SAMPLES)
    """Fresh continuations on each side of a token or sentence that the search finds."""
    unit: Unit = "token"
    """`token` or `sentence`. Sentences suit responses of thousands of tokens."""

    @property
    def generating_policy(self) -> Role:
        return self.policy

    @property
    def roles(self) -> tuple[str, ...]:
        return (self.policy,)

    def run(
        self, workspace: "Workspace", rollouts: pd.DataFrame | None = None
    ) -> PivotalTokensResult:
        if rollouts is None:
            require_no_tools(rollouts := workspace.rollouts(self.policy), self.name_in_messages)
            rollouts = _most_uncertain(rollouts, self.rollouts)
        if self.unit == "sentence":
            rollouts = rollouts.assign(bounds=_sentence_bounds(workspace.pair, rollouts))
        searches = workspace.rollout_cache.map_shards(
            PIVOT_SEARCHES,
            f"Searching for pivotal {self.unit}s",
            search_rollouts,
            rollouts,
            _PREFIXES_PER_ROUND * self.samples,
            self.policy,
            self.samples,
            self.threshold,
            self.confirm,
            writers=self.roles,
        )
        pivots = measure_pivots(workspace.pair.tokenizer, rollouts, searches, self.unit)
        workspace.save(PIVOTAL_TOKENS, pivots)
        return PivotalTokensResult(pivots, searches)

    def _needs_weights(self, roles: Sequence[str], served: Set[str], in_files: Set[str]) -> bool:
        return self.policy not in served

    def report(self, result: PivotalTokensResult, workspace: "Workspace") -> Outcome:
        pivots, searches = result
        prompts = searches[(searches.length == 0) & ~searches.fresh]
        confirmed = pivots[pivots.confirmed].sort_values("change", key=abs, ascending=False)
        counts = {
            "rollouts": len(prompts),
            "searched": int((prompts.right / prompts.n).between(*UNCERTAIN).sum()),
            "found": len(pivots),
            "confirmed": len(confirmed),
        }
        examples = map(_pivot_sentence, confirmed.head(_EXAMPLES).to_dict("records"))
        grading, rollouts = workspace.task.grading, workspace.rollouts(self.policy)
        pass_mark = pass_mark_sentences("The chance of success", grading, rollouts)
        searched = self._search_sentence(counts, searches.ungraded.sum())
        return Outcome(
            findings=[" ".join([searched, *pass_mark]), *examples],
            summary=counts,
            charts=result.charts(),
        )

    def _search_sentence(self, counts: dict[str, int], ungraded: int) -> str:
        text = (
            f"Of {counted(counts['rollouts'], 'response')}, {counts['searched']:,} started with a "
            f"chance of success from {UNCERTAIN[0]:.0%} to {UNCERTAIN[1]:.0%}, and were searched. "
            f"That found {counted(counts['found'], self.unit)}, and "
            f"{counted(self.confirm, 'fresh continuation')} on each side confirmed "
            f"{counts['confirmed']:,}."
        )
        if ungraded:
            text += f" {counted(ungraded, 'continuation')} could not be graded."
        return text


def pivotal_tokens(
    pair: "ModelPair",
    task: Task,
    rollouts: pd.DataFrame,
    *,
    model: Role | None = None,
    samples: int = _SAMPLES,
    threshold: float = _THRESHOLD,
    confirm: int = _CONFIRM,
    policy: Role | None = None,
    unit: Unit = "token",
) -> PivotalTokensResult:
    """Search each rollout with `samples` continuations of a prefix, and then `confirm` fresh ones.

    `policy` is the model that continues, by default the base. `model` is another name for it.
    With `unit="sentence"`, the search finds whole sentences.
    """
    analysis = PivotalTokens.of(
        **policy_option(policy, model),
        samples=samples,
        threshold=threshold,
        confirm=confirm,
        unit=unit,
    )
    require_columns(rollouts, "sample", *_ROLLOUT_COLUMNS)
    if rollouts.empty or not rollouts.rollout_id.is_unique:
        raise InputError("The rollouts are empty or share a rollout_id. Give each one its own.")
    require_no_tools(rollouts, analysis.name_in_messages)
    return analysis.apply(pair, task, rollouts=rollouts[_ROLLOUT_COLUMNS])


def _most_uncertain(rollouts: pd.DataFrame, count: int) -> pd.DataFrame:
    """One response to each problem that has both outcomes comes before a second to any."""
    graded = rollouts[rollouts.correct.notna()]
    pass_rates = graded.correct.astype(float).groupby(graded.problem_id).transform("mean")
    # The values of these two columns go into the names of stored shards.
    ranked = graded.assign(
        one_outcome=~pass_rates.between(0, 1, "neither"), from_half=(pass_rates - 0.5).abs()
    )
    return ranked.sort_values(["one_outcome", "sample_index", "from_half"]).head(count)


def _sentence_bounds(pair: "ModelPair", rollouts: pd.DataFrame) -> pd.Series:
    from ...workbench.models.vocabulary import token_bytes

    spellings = dict(enumerate(token_bytes(pair.tokenizer, pair.vocab_size)))
    spellings |= dict.fromkeys(pair.end_tokens, b"")  # Spelt out, one would be a sentence.
    return rollouts.token_ids.map(lambda ids: sentence_bounds([spellings[token] for token in ids]))


def _pivot_sentence(pivot: dict[Any, Any]) -> str:
    context = "..." + pivot["context"][-40:]
    text = (
        abridged(pivot["text"], _QUOTED_CHARACTERS)
        if pivot["unit"] == "sentence"
        else pivot["text"]
    )
    return (
        f"Problem {pivot['problem_id']}, after {context!r}: {text!r} takes the chance "
        f"from {pivot['before']:.0%} to {pivot['after']:.0%}, "
        f"{Estimate.of(pivot, 'change').points()}."
    )
