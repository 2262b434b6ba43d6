"""A gate in one line, as `--gate` takes it and as the URL holds it."""

import json

from ...experiments.strict_yaml import parse_assignment
from ...workbench.core.errors import InputError
from ...workbench.engine.gate import Gate


def typed(gate: Gate) -> str:
    keys = gate.model_dump(mode="json", exclude_none=True)
    if len(keys) > 1 or not gate.is_measure:
        return json.dumps(keys)
    return gate.kind + ("" if gate.disagree else f"={keys[gate.kind]}")


def parse_gate(text: str) -> Gate:
    if text.startswith("{"):
        keys = parse_assignment(f"gate={text}")[1]
    elif "=" in text:
        keys = dict([parse_assignment(text)])
    else:
        keys = {"disagree": True} if text == "disagree" else None
    if not isinstance(keys, dict):
        raise InputError(f"'{text}' is not a gate. Write it as --gate entropy=1.4")
    return Gate.of(**{str(key): value for key, value in keys.items()})
