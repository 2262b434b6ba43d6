"""A profile's numbers, as small tables with units."""

from collections.abc import Iterator

from ...workbench.findings.details import Detail, number_cell, percent_cell
from .bins import NEAR_ZERO_JS
from .result import BreakdownResult

_SUBSTITUTIONS = 5


def details(result: BreakdownResult, top_p: float) -> Iterator[Detail]:
    yield _spread(result, top_p)
    if 0 < result.metric("overall", "changed").value < 1:
        yield _at_changed_positions(result)
    if len(result.substitutions):
        yield _substitutions(result)


def _spread(result: BreakdownResult, top_p: float) -> Detail:
    percentiles = result.js_percentiles.set_index(["measure", "percentile"]).value
    rows = [
        [
            name,
            percent_cell(result.metric("overall", near_zero), 1),
            number_cell(result.metric("overall", js), 3),
            f"{percentiles[js, 50]:.2g}",
            f"{percentiles[js, 99]:.2g}",
        ]
        for name, js, near_zero in (
            ("JS", "js", "near_zero"),
            (f"JS after top-p {top_p:g}", "js_top_p", "near_zero_top_p"),
        )
    ]
    peak = result.rows("position", "js").nlargest(1, "value").iloc[0]
    base, rl = (result.metric("overall", f"surprising_{role}").value for role in ("base", "rl"))
    note = (
        f"Mean JS peaks at {peak['bin']} of the way through a response, at {peak.value:.3f} nats. "
        f"Relative surprisal is above 1 at {base:.1%} of tokens under the base, and {rl:.1%} "
        "under RL."
    )
    columns = ["measure", f"below {NEAR_ZERO_JS} (% of tokens)", "mean (nats)", "median (nats)"]
    return Detail("How JS is spread", [*columns, "99th percentile (nats)"], rows, note)


def _at_changed_positions(result: BreakdownResult) -> Detail:
    # A profile may keep fewer than five top tokens.
    most = result.rows("top_k_overlap", "share").head(5).iloc[-1]["bin"]
    shares = {
        "RL's top token is among the base's top 3": result.metric("base_rank", "top_3"),
        "the base gave RL's top token under 1%": result.metric("promotion", "share", "< 0.01"),
        f"overlap of the two models' top {most}": result.metric("top_k_overlap", "share", most),
    }
    rows = [[name, percent_cell(share, 1)] for name, share in shares.items()]
    return Detail("At changed positions", ["measure", "share (%)"], rows)


def _substitutions(result: BreakdownResult) -> Detail:
    rows = [
        [
            repr(row["text_base"]),
            repr(row["text_rl"]),
            f"{row['positions']:,}",
            f"{row['mean_js']:.2f}",
        ]
        for row in result.substitutions.head(_SUBSTITUTIONS).to_dict("records")
    ]
    columns = ["the base's top token", "RL's", "changed positions", "mean JS (nats)"]
    return Detail("The commonest substitutions", columns, rows)
