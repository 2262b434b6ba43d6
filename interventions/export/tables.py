"""The columns of its tables. Stored runs depend on them: add to them, and change nothing."""

from ...workbench.storage import columns
from ...workbench.storage.tables import declare

CORRECTIONS = declare(
    "corrections",
    columns.text("rollout_id problem_id"),
    columns.count("sample_index"),
    columns.id_list("prompt_ids token_ids"),
    columns.flag("correct"),
    columns.number("advantage"),
    columns.float32_list("entropies surprisal js? kl? log_ratio? disagree?"),
    columns.text("finish"),
    columns.id_list("top_base rivals top_rl?"),
    columns.OUTCOME,
    columns.number("reward"),
    columns.flag("better?"),
    columns.id_list("context_positions?"),
)
GATE_SHARES = declare(
    "gate_shares",
    columns.text("gate"),
    columns.number("percentile threshold share"),
    columns.count("decisions rollouts"),
)
RULE_MARKS = declare(
    "rule_marks", columns.text("rule spelt rollout_id"), columns.id_list("positions")
)
PROBLEM_COLUMNS = declare("problem_columns", columns.text("problem_id row tools"))
"""As JSON, what the format verl takes from a problem and the table `problems` does not have."""
DECISION_EVIDENCE = declare(
    "decision_evidence",
    columns.text("rollout_id problem_id"),
    columns.count("position token_id rival_id"),
    columns.number("chance chance_rival change low high"),
    columns.count("n"),
    columns.flag("confirmed"),
)
COST_COLUMNS = [*columns.text("phase"), *columns.number("seconds"), *columns.count("tokens")]
FIRST_COSTS = declare("first_costs", COST_COLUMNS)
"""What some work cost when it was done. Reading it back later says nothing about that."""
