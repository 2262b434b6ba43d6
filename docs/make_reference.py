"""Writes docs/reference.md from the config's schema: `make reference`."""

import ast
import inspect
import json
import textwrap
import typing
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from forkpoint.experiments.config import Experiment
from forkpoint.experiments.executors.options import RayOptions
from forkpoint.experiments.for_each import ForEach
from forkpoint.experiments.registry import built_in
from forkpoint.workbench.analysis import Analysis
from forkpoint.workbench.data.problems import ProblemSource
from forkpoint.workbench.data.prompts import Prompt
from forkpoint.workbench.data.readers.rollout_reader import RolloutSource
from forkpoint.workbench.data.task import Sampling
from forkpoint.workbench.engine.gate import Gate
from forkpoint.workbench.grading.grader import Grading
from forkpoint.workbench.models.edit_spec import Edit, Mask
from forkpoint.workbench.models.server_spec import ServerSpec
from forkpoint.workbench.models.spec import ModelSpec, PairSpec
from forkpoint.workbench.selection.cases import CaseAnalysis
from forkpoint.workbench.selection.decisions import DecisionAnalysis

PAGE = Path(__file__).with_name("reference.md")
_SECTIONS: dict[str, type[BaseModel]] = {
    "The top level": Experiment,
    "`pair`": PairSpec,
    "A model": ModelSpec,
    "A server": ServerSpec,
    "An edit": Edit,
    "A mask": Mask,
    "`problems`": ProblemSource,
    "`rollouts`": RolloutSource,
    "`prompt`": Prompt,
    "`sampling`": Sampling,
    "`grading`": Grading,
    "`for_each`": ForEach,
    "A gate": Gate,
    "`executor.ray`": RayOptions,
}
_SHARED: dict[str, type[BaseModel]] = {
    "Every step": Analysis,
    "Choosing decisions": DecisionAnalysis,
    "Choosing contrasts": CaseAnalysis,
}


def reference() -> str:
    parts = [
        "# Config reference",
        "Every key, generated from the schema by `make reference`. [Config](config.md) explains "
        "prompts, gates and edits.",
    ]
    for title, schema in _SECTIONS.items():
        parts += [f"## {title}", _table(schema, set())]
    parts.append("## Steps")
    for title, schema in {**_SHARED, **{f"`{n}`": step for n, step in built_in().items()}}.items():
        groups = {name: base for name, base in _SHARED.items() if base in schema.__mro__[1:]}
        links = [f"[{n.lower()}](#{n.lower().replace(' ', '-')})" for n in list(groups)[1:]]
        parts.append(f"### {title}")
        if links and title not in _SHARED:
            parts.append(f"It also takes the keys for {' and '.join(links)}.")
        parts.append(_table(schema, {key for base in groups.values() for key in base.model_fields}))
    return "\n\n".join(parts) + "\n"


def _table(schema: type[BaseModel], shared: set[str]) -> str:
    rows = [
        f"| `{name.removesuffix('_')}` | {_default(field)} | {_meaning(schema, name, field)} |"
        for name, field in schema.model_fields.items()
        if name not in shared
    ]
    heading = ["| key | default | meaning |", "| --- | --- | --- |"]
    return "\n".join(heading + rows) if rows else "It has no keys of its own."


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return ""
    value = to_jsonable_python(_brief(field.get_default(call_default_factory=True)))
    if value in (None, [], {}, "") or value == list(_choices(field.annotation)):
        return ""
    is_word = isinstance(value, str) and value.isidentifier()
    return f"`{value if is_word else json.dumps(value)}`"


def _brief(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_brief, value))
    return value.model_dump(exclude_defaults=True) if isinstance(value, BaseModel) else value


def _meaning(schema: type[BaseModel], name: str, field: FieldInfo) -> str:
    said = next((docs[name] for docs in map(_docstrings, schema.__mro__) if name in docs), None)
    if said is None:
        raise SystemExit(f"{schema.__name__}.{name} has no docstring. Give it one.")
    choices = [f"`{choice}`" for choice in dict.fromkeys(_choices(field.annotation))]
    said = " ".join(said.split()).replace("||", "‖")
    is_listed = all(choice in said for choice in choices) or len(choices) < 2
    return said + ("" if is_listed else f" Choices: {', '.join(choices)}.")


def _choices(annotation: Any) -> Iterator[str]:
    for argument in typing.get_args(annotation):
        if typing.get_origin(annotation) is typing.Literal:
            yield from [argument] if isinstance(argument, str) else []
        else:
            yield from _choices(argument)


@cache
def _docstrings(schema: type) -> dict[str, str]:
    if not schema.__module__.startswith("forkpoint"):
        return {}
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(schema))).body
    return {
        ast.unparse(field.target): ast.literal_eval(after.value)
        for field, after in pairwise(getattr(definition, "body", ()))
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
