"""The columns of its tables. Stored runs depend on them: add to them, and change nothing."""

from ...workbench.storage import columns
from ...workbench.storage.tables import declare

BREAKDOWNS = declare(
    "breakdowns",
    columns.text("breakdown measure bin"),
    columns.number("value low high"),
    columns.count("positions"),
)
JS_PERCENTILES = declare(
    "js_percentiles",
    columns.text("measure"),
    columns.number("percentile value"),
    columns.estimate("holding_most"),
)
ENTROPY_DETECTOR = declare(
    "entropy_detector",
    columns.number("percentile threshold flagged_share shared_with_rl"),
    columns.estimate("precision recall auroc"),
)
CONFIDENCE_SHIFTS = declare(
    "confidence_shifts",
    columns.text("rollout_id problem_id"),
    columns.flag("correct?"),
    columns.number("log_ratio log_ratio_per_token"),
    columns.count("positions changed thinking"),
    columns.number("mean_js"),
)
TOKEN_CHANGES = declare(
    "token_changes",
    columns.count("token_id"),
    columns.text("text"),
    columns.count("positions changed"),
    columns.number("mean_js mean_log_ratio"),
)
SUBSTITUTIONS = declare(
    "substitutions",
    columns.count("token_base token_rl"),
    columns.text("text_base text_rl"),
    columns.count("positions"),
    columns.number("mean_js"),
)
