"""The columns of its tables. Stored runs depend on them: add to them, and change nothing."""

from ...workbench.rollouts.clean_split import CLEAN_COLUMNS
from ...workbench.storage import columns
from ...workbench.storage.tables import declare
from ..export.tables import COST_COLUMNS

TRAINING_CURVE = declare(
    "training_curve",
    columns.count("steps_done"),
    columns.flag("chosen"),
    columns.number("accuracy low high"),
    columns.estimate("gain"),
    columns.number("loss seconds validation_seconds"),
    columns.count("tokens? validation_tokens? n problems round?"),
)
TRAINING_DATA = declare(
    "training_data",
    columns.text("method gate?"),
    columns.number("gated_share"),
    columns.count("sampled_problems mixed_problems? problems rollouts"),
    columns.OUTCOME,
    columns.text("data? data_notes?"),
    CLEAN_COLUMNS,
    columns.count("round? sampled_rollouts? solved_problems?"),
)
ROUND_SCORES = declare(
    "round_scores", columns.text("rollout_id"), columns.float32_list("entropies surprisal")
)
TRAINING_COSTS = declare("training_costs", COST_COLUMNS)
