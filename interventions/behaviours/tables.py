"""The columns of its tables. Stored runs depend on them: add to them, and change nothing."""

from ...workbench.storage import columns
from ...workbench.storage.tables import declare

_MIXTURE = [
    *columns.text("policy"),
    *columns.number("replaced_share"),
    *columns.estimate("accuracy recovery"),
    *columns.count("n problems"),
    *columns.OUTCOME,
]
BEHAVIOURS = declare(
    "behaviours",
    columns.text("name source act substitutions"),
    columns.count("positions"),
    columns.estimate("share js_share rate_base rate_rl"),
    _MIXTURE,
    columns.text("policy_without"),
    columns.estimate("lost"),
)
CONTROLS = declare(
    "behaviour_controls", columns.text("control name?"), _MIXTURE, columns.estimate("lead")
)
POSITIONS = declare(
    "behaviour_positions",
    columns.text("name rollout_id problem_id"),
    columns.count("position token_base token_rl"),
    columns.text("context text_base text_rl"),
    columns.float32("js"),
)
CENTRES = declare("behaviour_centres", columns.count("cluster"), columns.float32_list("centre"))
MEMBERS = declare(
    "behaviour_clusters", columns.text("rollout_id"), columns.count("position cluster")
)
