"""What an export holds, in a sentence and as a dataset card."""

from pathlib import Path
from typing import Any

from ...workbench.core.errors import counted
from .formats import DatasetRows, Format
from .measured import measured_gain
from .origin import DatasetOrigin
from .usage import usage

_REASONS = {
    "wrong": "wrong, since SFT can only raise a token",
    "worse": "below their problem's mean reward, since SFT can only raise a token",
    "average": "at their problem's mean reward",
    "without_decision": "with no decision",
    "cut_off": "cut off at the length limit",
    "parting_at_no_decision": "{wrong} ones that part from no {right} one at a decision",
    "repeated": "repeated",
    "unopposed": "of problems that the edits left with one {outcome}",
    "retokenised": "whose text does not tokenise back to the same ids",
    "open_turn": "whose turn has no end token, where a trainer's EOS would teach stopping",
}
_AS_TEXT = "Apply no chat template. TRL adds EOS at the very end, unless the text ends in it."
_ROWS = {
    "reasonmaxxer": "A row is a rollout. The logits at each of `decision_positions` predict a "
    "gated token, which is to be raised or lowered by `advantage`.",
    "sft": "A row is a {right} rollout. `labels` is unshifted, and -100 off the gate.",
    "dpo": "`prompt` is the prompt and a shared prefix. `chosen` is {right} and `rejected` "
    "{wrong}; they part at a decision, and run to {end}. " + _AS_TEXT,
    "kto": "`completion` runs from a first decision to {end}, and `label` says "
    "whether it is {right}. " + _AS_TEXT,
    "decisions": "A row is a decision: the `token` that was drawn after `context`, and each "
    "model's top token there. It is for reading, and no trainer takes it.",
    "verl": "A row is a problem {teaching}{or_added}. The gate plays no part.",
}
_BY_REWARD = (
    "Advantages come from graded rewards. A rollout is better if its reward is above its "
    "problem's mean, and worse if it is below. A better rollout need not reach the pass mark."
)
_ONE_TURN = (
    "Text has no mask, so a continuation stops at the end of the model's turn. All that came "
    "before it is in `prompt`, which gets no loss."
)
_TRAJECTORIES = {
    "reasonmaxxer": "`response_mask` is 0 at those tokens of the response, and so is `entropies`.",
    "sft": "Their labels are -100. Do not build the labels again from `input_ids`.",
    "dpo": "A pair is labelled by how its two trajectories ended.",
    "kto": "Each turn that has a decision is a row, labelled by how its trajectory ended.",
    "decisions": "`position` and `context` include them.",
    "verl": "A row has only the opening prompt. Give verl the tools and a multi-turn agent loop, "
    "which masks their output.",
}
_UNMASKED_ANCHOR = (
    " ReasonMaxxer's own trainer reads no mask, and anchors every position that is no decision. "
    "Multiply its KL term by `response_mask`, or use the format sft."
)
_WITHOUT_COLUMNS = (
    " The run has not kept the other columns of {problems}, so a reward that reads them will not "
    "find them here. An `export` step that runs now keeps those of its own problems."
)
_EVIDENCE_COLUMNS = (
    "Each decision was forked: `chance` is the base's {measure} after the token, "
    "`chance_rival` after its rival, and `low` to `high` the 95% interval of the `change`."
)


def describe(counts: dict[str, Any]) -> str:
    """The counts that `export` returned, as a finding."""
    edits = describe_edits(counts.get("edits", {}))
    by_reward, context = counts.get("outcome") == "reward", counts.get("context_tokens", 0)
    mixed = "" if _has_additions(counts) else f" {_words(by_reward)['mixed']}"
    reasons = left_out(counts["left_out"], by_reward, context)
    if counts["format"] == "verl":
        text = f"As verl, that is {counted(counts['rows'], 'problem')}{mixed}."
        if as_json := counts.get("as_json"):
            text += f" Written as JSON text, for want of one Parquet type: {', '.join(as_json)}."
        if bare := counts.get("without_columns"):
            text += _WITHOUT_COLUMNS.format(problems=counted(bare, "problem"))
        return text + reasons + edits
    rollouts = counted(counts["rollouts"], "rollout" if _has_additions(counts) else "base rollout")
    source = f"{rollouts} from {counted(counts['problems'], 'problem')}"
    source += "" if counts.get("unopposed_problems") else mixed
    text = (
        f"{source}, holding {counted(counts['decisions'], 'decision')} {counts['gated']} "
        f"({counts['decisions'] / counts['tokens']:.1%} of their tokens)."
    )
    if context:
        text += f" Tools and users wrote {counted(context, 'more token')}, which are context only."
        text += _UNMASKED_ANCHOR * (counts["format"] == "reasonmaxxer")
        text += f" {_ONE_TURN}" * (counts["format"] in ("dpo", "kto"))
    if (idle := counts["rollouts_without_advantage"]) and by_reward:
        text += f" The advantage is 0 for {idle:,}, at the mean of their problem's kept rewards."
    elif idle:
        cause = "Trimming and edits" if counts.get("unopposed_problems") else "Trimming"
        text += f" {cause} left {idle:,} with no opposite outcome, and so with advantage 0."
    if counts["format"] != "reasonmaxxer":
        text += f" As {counts['format']}, that is {counted(counts['rows'], 'row')}."
    return text + reasons + edits


def _has_additions(counts: dict[str, Any]) -> bool:
    return bool(counts.get("edits", {}).get("rollouts_added"))


def describe_edits(edits: dict[str, int]) -> str:
    """`edits` has counts under names such as `tokens_added`."""
    changes = []
    for name, count in edits.items():
        things, done = name.split("_")
        if count:
            changes.append(f"{counted(count, things.removesuffix('s'))} {done}")
    return f" Chosen in the app: {', '.join(changes)}." if changes else ""


def left_out(reasons: dict[str, int], by_reward: bool, context_tokens: int) -> str:
    listed = "; ".join(f"{n:,} {_REASONS[reason]}" for reason, n in reasons.items() if n)
    things = "Rollouts or turns" if context_tokens else "Rollouts"
    return f" {things} left out: {listed.format_map(_words(by_reward))}." if listed else ""


def card(
    counts: dict[str, Any],
    dataset: DatasetRows,
    origin: DatasetOrigin,
    path: Path,
    reward: str | None,
) -> str:
    format: Format = counts["format"]
    words = _words(dataset.by_reward)
    words["end"] = "the end of the " + ("turn" if dataset.context_tokens else "response")
    words["or_added"] = ", or that of an added response" * _has_additions(counts)
    paragraphs = [
        f"# Correction data: {format}",
        "Made by forkpoint. The responses are model-written, and graded by program.",
        _fact_table(counts, origin),
        describe(counts),
        _ROWS[format].format_map(words),
    ]
    if dataset.by_reward and format != "verl":
        paragraphs.append(_BY_REWARD)
    if dataset.context_tokens:
        paragraphs.append(
            "The rollouts are trajectories, with tokens that a tool or a user wrote. "
            f"{_TRAJECTORIES[format]}"
        )
    if counts["verified"]:
        paragraphs.append(_EVIDENCE_COLUMNS.format_map(words))
    changes = {"verify": counts["verified"] or None, "edits": counts.get("edits")}
    settings = {"gate": counts["gate"], **origin.selection, **changes}
    paragraphs += ["## Measured gain", measured_gain(format, settings)]
    paragraphs += ["## Use", usage(format, dataset, origin, path, reward)]
    return "\n\n".join(paragraphs) + "\n"


def _fact_table(counts: dict[str, Any], origin: DatasetOrigin) -> str:
    format, facts = counts["format"], {}
    for role, source in origin.models.items():
        facts["RL model" if role == "rl" else f"{role} model"] = f"`{source}`"
    if format != "verl":
        facts["gate"] = f"`{counts['gate']}`"
    facts["rows"] = f"{counts['rows']:,}"
    facts["longest prompt" if format == "verl" else "`max_length` needed"] = counts["max_length"]
    if format in ("dpo", "kto"):
        facts["left out for tokenising differently"] = counts["left_out"]["retokenised"]
    lines = [f"| {name} | {value} |" for name, value in facts.items()]
    return "\n".join(["| | |", "| --- | --- |", *lines])


def _words(by_reward: bool) -> dict[str, str]:
    choices = {
        "right": ("right", "better"),
        "wrong": ("wrong", "worse"),
        "mixed": ("with both outcomes", "whose rewards differ"),
        "teaching": ("that the base solves sometimes", "on which the base's rewards differ"),
        "outcome": ("outcome", "reward"),
        "measure": ("accuracy", "mean reward"),
    }
    return {name: words[by_reward] for name, words in choices.items()}
