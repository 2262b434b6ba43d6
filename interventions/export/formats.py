"""Each format's rows, from gated rollouts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from ...workbench.data.prompts import adds_bos
from ...workbench.engine.tree import shared_length
from ...workbench.stats.authorship import written_mask
from .containers import DatasetRow
from .origin import DatasetOrigin
from .rows import (
    CorrectionRow,
    all_ids,
    by_problem,
    by_reward,
    context_tokens,
    is_better,
    reward_of,
    written_tokens,
)
from .turns import Completion, deciding_turns, rest_of_turn
from .verl import verl_rows

Format = Literal["reasonmaxxer", "sft", "dpo", "kto", "decisions", "verl"]

DEFAULT_FORMAT: Format = "reasonmaxxer"
NOT_TRAINED = -100
_TOKENS_OF_CONTEXT = 128
# The fields of the format `decisions`, by the columns of `corrections` that they come from.
_TOKEN_FIELDS = {"token_ids": "token", "top_base": "token_base", "top_rl": "token_rl"}
_MEASURE_FIELDS = {"entropies": "entropy", "js": "js", "log_ratio": "log_ratio"}


class _PreferencePair(NamedTuple):
    """Both start where the two rollouts part."""

    chosen: Completion
    rejected: Completion


class DatasetRows:
    """One format's rows, and counts of what they hold. Each format is the method of its name."""

    def __init__(
        self, format: Format, rollouts: list[CorrectionRow], origin: DatasetOrigin
    ) -> None:
        self._origin = origin
        self.left_out = Counter[str]()
        """Rollouts that gave no row, by the reason."""
        self.max_length = 0
        """The longest sequence that a trainer will build."""
        self.by_reward = any(map(by_reward, rollouts))
        self.context_tokens = context_tokens(rollouts)
        """How many of the rollouts' tokens are a tool's or a user's."""
        self.as_json: list[str] = []
        """Fields of the problems that are written as JSON text."""
        self._format = format
        self._picked = self._pick(rollouts)

    @cached_property
    def rows(self) -> list[DatasetRow]:
        """Building them completes `left_out` and `max_length`."""
        return list(getattr(self, self._format)(self._picked)) if self._picked else []

    @property
    def most_rows(self) -> int:
        """Without building any. Only text that a trainer would misread can make them fewer."""
        if self._format == "verl":
            return len({row["problem_id"] for row in self._picked})
        if self._format == "decisions":
            return sum(len(row["decisions"]) for row in self._picked)
        return len(self._picked)

    @cached_property
    def rollout_ids(self) -> set[str]:
        """Of the rollouts that `most_rows` come from."""
        picked = self._picked
        if self._format == "dpo":
            picked = [completion for pair in picked for completion in pair]
        if self._format in ("dpo", "kto"):
            picked = [completion.rollout for completion in picked]
        return {row["rollout_id"] for row in picked}

    def _pick(self, rollouts: list[CorrectionRow]) -> list[Any]:
        """The rollouts that the format can use, for kto their turns, and for dpo their pairs."""
        match self._format:
            case "sft":
                worse = "worse" if self.by_reward else "wrong"
                return self._deciding(self._where(self._ranked(rollouts), worse, is_better))
            case "dpo":
                return list(self._pairs(self._ranked(self._ended(rollouts))))
            case "kto":
                usable = self._deciding(self._ranked(self._ended(rollouts)))
                return [turn for row in usable for turn in deciding_turns(row)]
            case "decisions":
                return self._deciding(rollouts)
            case "verl":
                teaching = {row["problem_id"] for row in rollouts if not row.get("unopposed")}
                return self._where(rollouts, "unopposed", lambda row: row["problem_id"] in teaching)
        return rollouts

    def reasonmaxxer(self, rollouts: list[CorrectionRow]) -> Iterator[DatasetRow]:
        def signal(row: CorrectionRow) -> float:
            return abs(row["advantage"]) * (len(row["decisions"]) / max(1, written_tokens([row])))

        for row in sorted(rollouts, key=signal, reverse=True):
            start, is_written = len(row["prompt_ids"]), written_mask(row)
            mask = {"response_mask": is_written.astype(int).tolist()} if self.context_tokens else {}
            yield {
                "problem_id": row["problem_id"],
                "gen_index": row["sample_index"],
                "input_ids": self._counted(_ids(row)),
                "prompt_length": start,
                "completion_length": len(row["token_ids"]),
                "advantage": row["advantage"],
                # A position names the logits that predict a token, so it is one before that token.
                "decision_positions": [start - 1 + position for position in row["decisions"]],
                "correct": row["correct"],
                "reward": float(row["correct"]),
                # 0 is below any threshold that a trainer may gate on again.
                "entropies": np.where(is_written, np.asarray(row["entropies"], float), 0).tolist(),
                **mask,
                **self._graded(row),
                **_evidence(row),
            }

    def sft(self, rollouts: list[CorrectionRow]) -> Iterator[DatasetRow]:
        for row in rollouts:
            ids, start = self._counted(_ids(row)), len(row["prompt_ids"])
            labels = [NOT_TRAINED] * len(ids)
            for position in row["decisions"]:
                labels[start + position] = ids[start + position]
            yield {"input_ids": ids, "labels": labels} | _about(row)

    def dpo(self, pairs: list[_PreferencePair]) -> Iterator[DatasetRow]:
        for pair in pairs:
            texts = self._spelt(*pair)
            if texts is None:
                continue
            chosen, rejected = pair.chosen.rollout, pair.rejected.rollout
            position = pair.chosen.start
            row: DatasetRow = dict(zip(("prompt", "chosen", "rejected"), texts, strict=True))
            row |= {"problem_id": rejected["problem_id"], "position": position}
            forks = [*chosen.get("evidence", ()), *rejected.get("evidence", ())]
            if evidence := [fork for fork in forks if fork["position"] == position]:
                row["evidence"] = evidence
            yield row

    def kto(self, completions: list[Completion]) -> Iterator[DatasetRow]:
        for completion in completions:
            if texts := self._spelt(completion):
                row: DatasetRow = dict(zip(("prompt", "completion"), texts, strict=True))
                yield row | {"label": is_better(completion.rollout)} | _about(completion.rollout)

    def decisions(self, rollouts: list[CorrectionRow]) -> Iterator[DatasetRow]:
        for row in rollouts:
            ids = self._counted(_ids(row))
            for number, position in enumerate(row["decisions"]):
                decision = self._decision(row, ids, position)
                if "evidence" in row:
                    evidence = row["evidence"][number]
                    decision |= {"rival": self._rival(evidence), **evidence}
                yield decision

    def verl(self, rollouts: list[CorrectionRow]) -> Iterator[DatasetRow]:
        lengths = {row["problem_id"]: len(row["prompt_ids"]) for row in rollouts}
        self.max_length = max(lengths.values())
        rows, self.as_json = verl_rows(list(lengths), self._origin)
        yield from rows

    def _graded(self, row: CorrectionRow) -> DatasetRow:
        """The columns of graded rewards. `correct` stays the verdict at the pass mark."""
        if not self.by_reward:
            return {}
        reward = reward_of(row)
        return {"reward": None if np.isnan(reward) else reward, "better": is_better(row)}

    def _decision(self, row: CorrectionRow, ids: list[int], position: int) -> DatasetRow:
        problem = self._origin.problems.get(row["problem_id"])
        end = len(row["prompt_ids"]) + position
        decision = {
            "problem_id": row["problem_id"],
            "question": problem and problem.question,
            "rollout_id": row["rollout_id"],
            "position": position,
            "context": self._text(ids[max(0, end - _TOKENS_OF_CONTEXT) : end]),
        }
        for column, name in _TOKEN_FIELDS.items():
            if row[column] is not None:
                decision[name] = self._text([row[column][position]])
        decision |= {"correct": row["correct"], **self._graded(row), "advantage": row["advantage"]}
        for column, name in _MEASURE_FIELDS.items():
            if row[column] is not None:
                decision[name] = float(row[column][position])
        return decision

    def _pairs(self, rollouts: list[CorrectionRow]) -> Iterator[_PreferencePair]:
        """Each worse rollout, against the better one that it follows longest up to a decision."""
        better_by_problem = by_problem([row for row in rollouts if is_better(row)])
        paired_texts = set()
        for worse in (row for row in rollouts if not is_better(row)):
            betters = better_by_problem.get(worse["problem_id"], [])
            candidates = [pair for better in betters if (pair := _parting(better, worse))]
            if not candidates:
                self.left_out["parting_at_no_decision"] += 1
                continue
            longest = max(candidates, key=lambda pair: pair.chosen.start)
            if (text := tuple(longest.rejected.whole)) in paired_texts:
                self.left_out["repeated"] += 1
            else:
                paired_texts.add(text)
                yield longest

    def _where(
        self, rollouts: list[CorrectionRow], reason: str, holds: Callable[[CorrectionRow], Any]
    ) -> list[CorrectionRow]:
        kept = [row for row in rollouts if holds(row)]
        self.left_out += Counter({reason: len(rollouts) - len(kept)})
        return kept

    def _deciding(self, rollouts: list[CorrectionRow]) -> list[CorrectionRow]:
        return self._where(rollouts, "without_decision", lambda row: row["decisions"])

    def _ranked(self, rollouts: list[CorrectionRow]) -> list[CorrectionRow]:
        return self._where(rollouts, "average", lambda row: is_better(row) is not None)

    def _ended(self, rollouts: list[CorrectionRow]) -> list[CorrectionRow]:
        """A trainer appends EOS to text, which after a cut-off response would teach it to stop."""
        return self._where(rollouts, "cut_off", lambda row: row["finish"] != "length")

    def _counted(self, ids: list[int]) -> list[int]:
        """The same ids, which count towards `max_length`."""
        self.max_length = max(self.max_length, len(ids))
        return ids

    def _text(self, ids: Sequence[int]) -> str:
        return self._origin.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def _rival(self, evidence: dict[str, Any]) -> str | None:
        """A token that was added by hand has none."""
        return None if evidence["rival_id"] is None else self._text([evidence["rival_id"]])

    def _spelt(self, *completions: Completion) -> list[str] | None:
        """The shared prefix and each continuation, if a trainer would get the same ids back."""
        tokenizer, prefix = self._origin.tokenizer, completions[0].prefix
        wholes = [closed.whole for each in completions if (closed := each.closed(tokenizer))]
        if len(wholes) < len(completions):
            self.left_out["open_turn"] += 1
            return None
        bos_length = int(adds_bos(tokenizer))  # Encoding adds it again.
        # Whole texts are cut, since a word's leading space can vanish when it is decoded alone.
        prompt, *texts = (self._text(ids[bos_length:]) for ids in (prefix, *wholes))
        endings = [text[len(prompt) :] for text in texts]
        read_back = [tokenizer.encode(prompt + ending) for ending in ("", *endings)]
        if read_back != [prefix, *wholes]:
            self.left_out["retokenised"] += 1
            return None
        for ids in wholes:
            self.max_length = max(self.max_length, len(ids) + (ids[-1] != tokenizer.eos_token_id))
        return [prompt, *endings]


def _parting(better: CorrectionRow, worse: CorrectionRow) -> _PreferencePair | None:
    """None unless they part at a decision, and at a token that the model wrote in both."""
    position = shared_length(better["token_ids"], worse["token_ids"])
    if position not in worse["decisions"] and position not in better["decisions"]:
        return None
    # A rollout that was added in the app has been held against other rewards.
    if reward_of(better) <= reward_of(worse):
        return None
    chosen, rejected = rest_of_turn(better, position), rest_of_turn(worse, position)
    return _PreferencePair(chosen, rejected) if chosen and rejected else None


def _ids(row: CorrectionRow) -> list[int]:
    return all_ids(row).tolist()


def _evidence(row: CorrectionRow) -> DatasetRow:
    return {"evidence": row["evidence"]} if "evidence" in row else {}


def _about(row: CorrectionRow) -> DatasetRow:
    return {"problem_id": row["problem_id"]} | _evidence(row)
