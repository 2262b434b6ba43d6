"""The tables of `steering`. Shares are from 0 to 1, and divergences are in nats a token."""

from ...workbench.storage import columns
from ...workbench.storage.tables import declare

STEERING = declare(
    "steering",
    columns.text("method"),
    columns.flag("control"),
    columns.count("vectors"),
    columns.estimate("recovery over_control accuracy gain kl kl_removed"),
    columns.estimate("base_accuracy rl_accuracy rl_gain"),
    columns.count("n problems"),
    columns.OUTCOME,
)
STEERING_LAYERS = declare(
    "steering_layers",
    columns.text("method"),
    columns.count("layer"),
    columns.number("norm relative_norm"),
    columns.estimate("kl_removed kl_restored"),
    columns.count("positions problems"),
)
STEERING_BANDS = declare(
    "steering_bands",
    columns.text("method"),
    columns.count("first_layer last_layer"),
    columns.estimate("recovery_lost recovery accuracy"),
    columns.count("n problems"),
    columns.OUTCOME,
)
STEERING_TOKENS = declare(
    "steering_tokens",
    columns.text("method"),
    columns.count("layer?"),
    columns.text("reading direction"),
    columns.count("rank token_id"),
    columns.text("token"),
    columns.number("probability_change logit"),
)
STEERING_CURVE = declare(
    "steering_curve", columns.count("steps_done"), columns.number("loss"), columns.count("tokens")
)
STEERING_DATA = declare(
    "steering_data",
    columns.count("problems responses positions cut_responses left_out"),
    columns.count("checked_responses checked_positions checked_cut_responses"),
    columns.estimate("base_kl"),
)

# Work that a stopped step goes on from.
STEERING_TARGETS = declare(
    "steering_targets",
    columns.text("problem_id"),
    columns.id_list("top_ids"),
    columns.float32_list("top_logp"),
)
STEERING_NORMS = declare("steering_norms", columns.count("layer"), columns.number("norm"))
STEERING_MEANS = declare("steering_means", columns.count("layer"), columns.float32_list("vector"))
STEERING_STATES = declare(
    "steering_states",
    columns.count("steps_done tokens layer"),
    columns.number("loss"),
    columns.float32_list("weights exp_avg exp_avg_sq"),
)
STEERING_LENSES = declare(
    "steering_lenses", columns.id_list("token_ids"), columns.float32_list("logits")
)
STEERING_READINGS = declare(
    "steering_readings",
    columns.float32_list("kl_sums probability_changes"),
    columns.id_list("token_ids"),
)
