"""The columns of its tables. Stored runs depend on them: add to them, and change nothing."""

from ...workbench.rollouts.clean_split import CLEAN_COLUMNS
from ...workbench.storage import columns
from ...workbench.storage.tables import declare

COSTS = ("seconds", "tokens", "sampled_tokens")
"""The columns that say what making a model took."""
COMPARISON = declare(
    "comparison",
    columns.text("model"),
    columns.number("accuracy low high"),
    columns.estimate("gain over_rl recovery changed_too same_token changed_elsewhere"),
    columns.number("response_tokens seconds"),
    columns.count("tokens? decisions? n problems"),
    columns.OUTCOME,
    columns.count("unreadable?"),
    CLEAN_COLUMNS,
    columns.estimate("clean_recovery"),
    columns.count("sampled_tokens?"),
)
COMPARISON_SEEDS = declare(
    "comparison_seeds",
    columns.text("method"),
    columns.text_list("models"),
    columns.number("accuracy low high"),
    columns.estimate("gain over_rl recovery over_first passed"),
    columns.count("k"),
    columns.number("seconds tokens sampled_tokens"),
    columns.OUTCOME,
    CLEAN_COLUMNS,
    columns.estimate("clean_recovery"),
)
COMPARISON_AT_K = declare(
    "comparison_at_k", columns.text("model"), columns.count("k"), columns.number("passed low high")
)
TOP_TOKENS = declare("top_tokens", columns.text("model problem_id"), columns.id_list("top_ids"))
