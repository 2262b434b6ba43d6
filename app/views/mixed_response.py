"""A mixed response, marked at each switch by whether the switch replaced the token."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from ...workbench.models.spec import other_role
from . import markup
from .markup import escaped, tag
from .profiled import NAMES
from .token_view import Spell

Effect = Literal["replaced", "kept", "unrecorded"]
_MEANINGS: dict[Effect, str] = {
    "replaced": "to another token",
    "kept": "to the same token",
    "unrecorded": "of which this run did not record the effect",
}


class Switch(NamedTuple):
    effect: Effect
    displaced: int | None = None
    """The token that the primary model drew, where it is known."""


def switches_of(mixed: Mapping[Any, Any], primary: Mapping[Any, Any]) -> dict[int, Switch]:
    """By position. `primary` is the primary model's own response on the same draws."""
    positions, draws = mixed["switch_positions"].tolist(), mixed["primary_draws"]
    if draws is None or len(draws) != len(positions):
        return _inferred(mixed, primary)
    return {
        at: Switch("kept") if mixed["token_ids"][at] == drawn else Switch("replaced", drawn)
        for at, drawn in zip(positions, draws.tolist(), strict=True)
    }


def _inferred(mixed: Mapping[Any, Any], primary: Mapping[Any, Any]) -> dict[int, Switch]:
    """Earlier releases stored only how many switches replaced the token.

    Until the two responses part, the primary's shows what it drew. After that, the count settles
    the other switches if it is none of them or all.
    """
    positions, known = mixed["switch_positions"].tolist(), dict[int, Switch]()
    switched, left = set(positions), mixed["changed_tokens"]
    for at, (token, drawn) in enumerate(
        zip(mixed["token_ids"], primary["token_ids"], strict=False)
    ):
        if at in switched:
            known[at] = Switch("kept") if token == drawn else Switch("replaced", int(drawn))
        if token != drawn:
            left -= at in switched
            break
    settled: dict[int, Effect] = {0: "kept", len(positions) - len(known): "replaced"}
    return {at: known.get(at, Switch(settled.get(left, "unrecorded"))) for at in positions}


def mixed_column(mixed: Mapping[Any, Any], primary: Mapping[Any, Any], spell: Spell) -> str:
    donor = other_role(primary["policy"])
    is_random = "any_of_top" in mixed["policy"]
    role, source = ("here", "a random draw") if is_random else (donor, NAMES[donor])

    def drawn(switch: Switch, text: str) -> str:
        if switch.displaced is None:
            token = markup.mark(text, role)
        else:
            token = markup.swap(text, role, *spell([switch.displaced]))
        return tag("span", f"fp-switch fp-{switch.effect}", token)

    switches = switches_of(mixed, primary)
    parts = {at: partial(drawn, switch) for at, switch in switches.items()}
    text = markup.with_parts(spell(mixed["token_ids"]), parts)
    counts = Counter(switch.effect for switch in switches.values())
    legend = ", ".join(
        f"{tag('span', f'fp-{effect}', markup.mark(f'{counts[effect]:,}', role))} {meaning}"
        for effect, meaning in _MEANINGS.items()
        if counts[effect]
    )
    if switches:
        buttons = _buttons("fp-replaced", "replacement") * bool(counts["replaced"])
        footer = tag("div", "fp-to-marks", buttons, _buttons("fp-switch", "switch"))
        footer += tag("div", "fp-note", escaped(f"Switches to {source}: "), legend, ".")
    else:
        footer = markup.note("This response has no switch.")
    return markup.column(f"Mixed: {markup.outcome(mixed)}", text, footer=footer)


def _buttons(marks: str, name: str) -> str:
    """For marks.js."""
    back, on = (
        f"<button data-marks='{marks}' data-way='{way}' aria-label='{way} {name}'>{sign}</button>"
        for way, sign in (("Previous", "←"), ("Next", "→"))
    )
    return tag("span", "", f"{back} {name} {on}")
