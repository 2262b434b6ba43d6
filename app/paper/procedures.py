"""What each built-in analysis does, in a sentence for a paper, and which papers it follows."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Procedure(NamedTuple):
    sentence: str
    papers: str = ""
    """Keys of `references.PAPERS`."""
    settings: str = ""
    """The options that are stated even if they have their default."""


_PATCHED = "decisions direction"
PROCEDURES = {
    "sample": Procedure("We sampled and graded responses", "", "policy"),
    "profile": Procedure(
        "Both models read the same responses, and we took the Jensen-Shannon divergence (JS, in "
        "nats) between their next-token distributions at each position, calling a position "
        "changed if its JS is above the cutoff",
        "meng2026sparse wang2025beyond",
        "policy cutoff",
    ),
    "reranking": Procedure(
        "On the base model's greedy responses, we classed each position by the rank that the base "
        "gives to the trained model's top token",
        "akgul2026rethinking",
    ),
    "gain_sources": Procedure(
        "We compared pass@k, and split the gain by whether the base model ever solved a problem",
        "yue2025does nath2025adaptive",
    ),
    "sharpening": Procedure(
        "As controls that use the base model alone, we changed its decoding",
        "",
        "temperatures votes",
    ),
    "cross_sample": Procedure(
        "In cross-sampling, one model (the base, if forward) writes the response and the other "
        "draws the token wherever a gate fires, and recovery is the resulting gain over the base "
        "as a share of the trained model's gain",
        "meng2026sparse",
        "direction gate control",
    ),
    "behaviours": Procedure(
        "We divided the changed positions into groups, and cross-sampled with each group alone "
        "and without it",
        "",
        "gate clusters",
    ),
    "extrapolate": Procedure(
        "We sampled beyond the trained model, along its log-ratio to the base",
        "huang2026direction",
        "gammas gate",
    ),
    "transfer": Procedure(
        "We added the two models' log-ratio to a third model's logits",
        "liu2024tuning",
        "strengths",
    ),
    "prefix_transfer": Procedure(
        "Each model finished responses that the other had begun", "lee2026beyond", "cuts"
    ),
    "forks": Procedure(
        "At single decisions, we forced each model's top token and let each model continue",
        "",
        "decisions samples",
    ),
    "pivotal_tokens": Procedure(
        "We searched responses for the places at which the chance of success changes",
        "abdin2024phi",
        "unit samples threshold",
    ),
    "step_potential": Procedure(
        "After each step of a response, we probed whether the model knew the answer",
        "wu2026step",
        "samples",
    ),
    "minimal_fix": Procedure(
        "We searched for small sets of the trained model's tokens that mend a failed greedy "
        "response of the base",
        "",
        "max_problems",
    ),
    "steering": Procedure(
        "We added a vector to layers of the base model, made to imitate the trained model, in a "
        "variant of bias-only steering",
        "sinii2025steering",
        "methods steps",
    ),
    "patch": Procedure(
        "In activation patching, we replaced a component's activation by its value in a donor run",
        "wang2022interpretability",
        f"{_PATCHED} components",
    ),
    "path_patch": Procedure(
        "In path patching, we let a patch act only along its path to chosen receivers",
        "wang2022interpretability",
        _PATCHED,
    ),
    "attribution_patch": Procedure(
        "We estimated the effects of patches from gradients", "", _PATCHED
    ),
    "circuit": Procedure(
        "We chose a circuit of components by patching, and compared it with random sets",
        "wang2022interpretability",
        f"{_PATCHED} size",
    ),
    "lens": Procedure("We read each layer's state through the logit lens", "", "decisions"),
    "memorisation": Procedure(
        "We tested whether the gain is memorised", "yan2026spurious", "analyses"
    ),
    "weights": Procedure("We measured the shape of the update to the weights", "zhu2025path"),
    "weight_edits": Procedure("We evaluated models with an edited update", "", "edits"),
    "trajectory": Procedure(
        "The model at each step of training read one fixed text, which the reference model wrote, "
        "and we took its entropy and its Jensen-Shannon divergence (JS, in nats) from the base "
        "at each position",
        "",
        "reference",
    ),
    "forecast": Procedure("We forecast a later checkpoint from earlier ones", "", "methods"),
    "representations": Procedure(
        "We compared the two models' hidden states on the same tokens",
        "chan2026reasoning huang2025semantic",
    ),
    "export": Procedure(
        "We built correction data from the base model's responses",
        "akgul2026rethinking",
        "format gate max_problems keep_shortest",
    ),
    "train": Procedure(
        "We trained a LoRA adapter on the base model",
        "",
        "method rounds gate rank learning_rate epochs",
    ),
    "compare": Procedure("We compared further models with the pair on the same problems"),
    "agreement": Procedure(
        "On the base model's responses, we measured whether two trained models change the same "
        "top tokens in the same way, beside chance"
    ),
    "summary": Procedure("We gathered these results for each model and set of problems"),
}
# By the key of an option, or by a value that it takes.
_BY_OPTION = {
    "log_ratio": "huang2026direction",
    "disagree": "akgul2026rethinking",
    "reasonmaxxer": "akgul2026rethinking",
    "kl_lora": "akgul2026rethinking",
    "positive": "zhu2025surprising",
    "negative": "zhu2025surprising",
    "rft": "xiong2025minimalist",
    "sentence": "bogdan2025thought",
    "min_knn": "zhang2026detecting",
    "variants": "yao2025varmath",
    "relex": "wei2026minimal",
    "alpharl": "cai2025predictability",
}


def papers_of(name: str, settings: dict[str, Any]) -> list[str]:
    """Those of an analysis, and of the methods that its settings choose."""
    words = set(_words(settings))
    chosen = [paper for word, paper in _BY_OPTION.items() if word in words]
    if name == "forecast" and words & {"weights", "logits"}:
        chosen.append("wang2026linear")
    return [*PROCEDURES[name].papers.split(), *chosen]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [part for item in value.items() if item[1] is not None for part in item]
    if isinstance(value, list):
        yield from (word for part in value for word in _words(part))
    elif isinstance(value, str):
        yield value
