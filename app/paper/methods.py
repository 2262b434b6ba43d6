"""A paragraph of methods for a run: its models, problems and settings, and the papers to cite."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from ...experiments.registry import built_in
from ...experiments.stored import entry_of, options_of
from ...workbench.core.errors import counted
from ...workbench.stats.intervals import FEW_PROBLEMS
from ...workbench.storage.record import StepRecord
from ...workbench.storage.run import Run
from ...workbench.storage.scope import NamedModel
from ..views.scope import scope_of
from .latex import escaped, sentences
from .origin import measuring, problems_of
from .procedures import PROCEDURES, papers_of

_NOT_SETTINGS = ("id", "pair", "problems", "sampling")
_CONTROLS = {
    "yes": "as many switches at random positions",
    "positions": "as many switches at random positions",
    "replacements": "as many replacements at random positions",
    "tokens": "random tokens at the same positions",
    "no": "none",
}


def methods_latex(run: Run, entries: Sequence[StepRecord]) -> str:
    version = escaped(run.record["packages"]["forkpoint"])
    # A summary's figures were measured by the steps that it speaks for.
    sources = dict.fromkeys(name for entry in entries for name in measuring(run, entry["id"]))
    measured = [entry_of(run, step_id) for step_id in sources]
    entries = [*measured, *(entry for entry in entries if entry["id"] not in sources)]
    setup = (*_pairs(run, measured), *_sampling(run, measured), _grading(run, measured))
    intervals = (
        "Intervals are 95% percentile bootstrap intervals from 2,000 resamples of whole problems, "
        "paired across models. Where every response is right, or none is, they are Wilson's or "
        "Newcombe's. Those for a single token are over its continuations"
    )
    if any(name.endswith("_seeds") for entry in entries for name in entry["tables"]):
        intervals += ". Where seeds are pooled, intervals also cover the variation between seeds"
    if any("slices" in entry["tables"] for entry in entries):
        intervals += (
            f". In a slice of fewer than {FEW_PROBLEMS} problems, they are widened by Student's t, "
            "and an accuracy's is never narrower than Wilson's"
        )
    lines = [
        r"\begin{sloppypar}",
        rf"\paragraph{{Methods.}} We used forkpoint {version}~\cite{{forkpoint}}.",
        *(escaped(sentences(part)) for part in setup if part),
        *_analyses(run, entries),
        escaped(sentences(intervals)) * any(entry["prompt"] is not None for entry in entries),
        r"\end{sloppypar}",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def _pairs(run: Run, entries: Sequence[StepRecord]) -> Iterator[str]:
    """A sentence for each pair and set of problems. It names the steps if there are several."""
    groups = defaultdict[tuple[str, str, str], list[str]](list)
    for entry in entries:
        scope = scope_of(run, entry["id"])
        base = f"the base model {_named(scope.base, entry)}, in {entry['dtype']}"
        if scope.further_models:
            base += ", alongside " + _listed([_named(each, entry) for each in scope.further_models])
        trained = _named(scope.rl, entry) if scope.rl else ""
        groups[base, trained, problems_of(run, entry["id"])].append(entry["id"])
    clauses = list(_clauses(groups))
    for clause, step_ids in clauses:
        if len(clauses) == 1:
            yield f"We {clause}"
        elif len(step_ids) > max(3, len(entries) / 2):
            yield f"Except where other models or problems are named, we {clause}"
        else:
            yield f"In {_listed(step_ids)}, we {clause}"


def _clauses(groups: dict[tuple[str, str, str], list[str]]) -> Iterator[tuple[str, list[str]]]:
    """One stands for a whole study, in which every model met every set of problems."""
    for base in dict.fromkeys(key[0] for key in groups):
        cells = {key[1:]: step_ids for key, step_ids in groups.items() if key[0] == base}
        models, sets = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
        studies = [([model], [problems], ids) for (model, problems), ids in cells.items()]
        if all(models + sets) and len(cells) == len(models) * len(sets):
            studies = [(models, sets, [name for ids in cells.values() for name in ids])]
        for models, sets, step_ids in studies:
            trained = f"the trained {'models' if models[1:] else 'model'} {_listed(models)}"
            verb = f"compared {trained} with" if all(models) else "studied"
            yield f"{verb} {base}" + f", on {_listed(sets)}" * all(sets), step_ids


def _named(model: NamedModel, entry: StepRecord) -> str:
    """A hub's model by its id and commit. A local path would give its author away."""
    commits = (m["commit"] for m in entry["models"].values() if m["source"] == model.source)
    if not (commit := next(commits, None)) or PurePath(model.source).is_absolute():
        return model.name
    if model.source.endswith(model.name):
        return f"{model.source} (commit {commit[:7]})"
    return f"{model.name} ({model.source}, commit {commit[:7]})"


def _sampling(run: Run, entries: Sequence[StepRecord]) -> Iterator[str]:
    sampled = [entry for entry in entries if entry["prompt"] is not None]
    if not sampled:
        return
    opening = "Unless an analysis says otherwise, we"
    if imported := [entry["id"] for entry in sampled if "rollout_sources" in entry["tables"]]:
        yield f"In {_listed(imported)}, responses were read from existing files"
        opening = "Where an analysis needed further responses, we"
    yield f"{opening} {_sampled(run.record['config']['sampling'])}"
    if served := [entry["id"] for entry in sampled if "server_checks" in entry["tables"]]:
        yield f"In {_listed(served)}, an inference server sampled responses"
    prompt = sampled[0]["prompt"] or {}
    name = f"the template {prompt['name']}" if prompt.get("name") else "the same template"
    if all(entry["prompt"] == prompt for entry in sampled):
        yield f"All models were prompted with {name}" + ", as a chat" * bool(prompt.get("chat"))


def _sampled(sampling: dict[str, Any]) -> str:
    length = f"of at most {counted(sampling['max_new_tokens'], 'token')}"
    if not sampling["temperature"]:
        return f"decoded greedy responses {length}"
    cuts = f"top-p {sampling['top_p']:g}" + f", top-k {sampling['top_k']}" * bool(sampling["top_k"])
    return (
        f"sampled {counted(sampling['samples'], 'response')} {length} for each problem "
        f"(temperature {sampling['temperature']:g}, {cuts}, seed {sampling['seed']})"
    )


def _grading(run: Run, entries: Sequence[StepRecord]) -> str:
    grading = run.record["config"]["grading"]
    posed = [entry["id"] for entry in entries if entry["tables"].get("problems")]
    posed = [name for name in posed if options_of(run, name).get("accuracy") is not False]
    if posed and grading["reward"]:
        scored = f"Responses were scored by {_stated(grading['reward'])}"
        if grading.get("outcome") == "reward":
            return f"{scored}, and we report the mean reward"
        return f"{scored}, and count as right from a reward of {grading['pass_mark']:g}"
    if any(run.table("problems", step=step_id).answer.notna().any() for step_id in posed):
        return "A response counts as right if its final answer matches the gold answer"
    return ""


def _analyses(run: Run, entries: Sequence[StepRecord]) -> Iterator[str]:
    """A sentence for each kind. Steps with the same settings are listed together."""
    for name in dict.fromkeys(entry["name"] for entry in entries):
        steps, papers = defaultdict[str, list[str]](list), list[str]()
        for entry in (entry for entry in entries if entry["name"] == name):
            settings = _settings(run, entry)
            steps[_stated(settings)].append(entry["id"])
            papers += papers_of(name, settings) if name in PROCEDURES else []
        listed = "; ".join(_listed(ids) + (text and f": {text}") for text, ids in steps.items())
        if len(steps) == 1:  # The ids of a study's many steps would only repeat its models.
            listed = ": ".join(filter(None, (name, *steps)))
        sentence = PROCEDURES[name].sentence if name in PROCEDURES else "We ran a further analysis"
        cited = rf"~\cite{{{','.join(dict.fromkeys(papers))}}}" if papers else ""
        yield f"{escaped(sentence)}{cited} ({escaped(listed)})."


def _settings(run: Run, entry: StepRecord) -> dict[str, Any]:
    """The options that matter most, and all others that depart from their defaults."""
    name, options = entry["name"], options_of(run, entry["id"])
    fields = built_in()[name].model_fields if name in built_in() else {}
    defaults = {
        key: to_jsonable_python(field.default, fallback=str) for key, field in fields.items()
    }
    always = PROCEDURES[name].settings.split() if name in PROCEDURES else []
    settings = {
        key: value
        for key, value in options.items()
        if key not in _NOT_SETTINGS and (key in always or value != defaults.get(key))
    }
    if name == "cross_sample":
        if not (options["gate"] or options["gates"]):
            settings["gate"] = {"js": 0.1}
        settings["control"] = _CONTROLS.get(_stated(options["control"]), options["control"])
    if name == "profile" and options["truncated"]:  # Its top-p is not that of the sampling.
        settings["truncated"] = f"to top-p {options['top_p']:g}"
    if name == "profile":
        settings.pop("top_p", None)
    if name == "trajectory" and options.get("reference") == "base":
        settings["cutoff"] = options["cutoff"]
    usual = run.record["config"]["sampling"]
    for key, value in (options.get("sampling") or {}).items():
        if key != "batch_size" and value != usual.get(key):
            settings[f"sampling.{key}"] = "none" if value is None else value
    return settings


def _stated(value: Any) -> str:
    if isinstance(value, dict):
        given = {key: part for key, part in value.items() if part not in (None, [], {})}
        return ", ".join(f"{key} = {_nested(part)}" for key, part in given.items())
    if isinstance(value, list):
        return ", ".join(map(_nested, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name or value
    if isinstance(value, str) and value != value.strip():
        return repr(value)
    return "none" if value is None else str(value)


def _nested(value: Any) -> str:
    text = _stated(value)
    return (
        f"[{text}]" if isinstance(value, dict) or (isinstance(value, list) and value[1:]) else text
    )


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
