"""Each model's top tokens along the base's responses. The base reads them once for all."""

from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Int
from torch import Tensor

from ...workbench.core import progress
from ...workbench.core.errors import counted
from ...workbench.engine.sampling import top_ids
from ...workbench.engine.scoring import per_rollout
from ...workbench.pair.model_pair import ModelPair
from ...workbench.storage.tables import make_table
from ...workbench.workspace import Workspace
from .overlap import RANKS, BaseChoices
from .result import TOP_CHOICES


def base_choices(workspace: Workspace, texts: pd.DataFrame) -> BaseChoices:
    read = _cached(workspace, "base", texts, RANKS)
    problem = np.repeat(pd.factorize(texts.problem_id)[0], read.margins.map(len))
    ids = np.concatenate(read.top_ids.tolist()).reshape(-1, RANKS)
    return BaseChoices(problem, ids, np.concatenate(read.margins.tolist()))


def top_tokens(workspace: Workspace, model: str, texts: pd.DataFrame) -> Int[np.ndarray, " pos"]:
    return np.concatenate(_cached(workspace, model, texts, 1).top_ids.tolist())


def _cached(workspace: Workspace, model: str, texts: pd.DataFrame, ranks: int) -> pd.DataFrame:
    pair = workspace.pair
    read = texts[["rollout_id", "prompt_ids", "token_ids"]].to_dict("list")
    inputs = [model, pair.fingerprint(model), ranks, read]
    return workspace.cached(TOP_CHOICES, inputs, partial(_read, pair, model, texts, ranks))


def _read(pair: ModelPair, name: str, texts: pd.DataFrame, ranks: int) -> pd.DataFrame:
    def metrics(tokens: Tensor, logits: Tensor) -> dict[str, Tensor]:
        ids = top_ids(logits, max(2, ranks))
        best = logits.gather(-1, ids[:, :2]).float()
        return {"top_ids": ids[:, :ranks], "margins": best[:, 0] - best[:, 1]}

    model = pair.model(name)
    with progress.task(f"Reading {counted(len(texts), 'response')} with {name}"):
        read = per_rollout(model, texts, metrics)
    rows = [
        {"model": name, "rollout_id": rollout_id}
        | {column: values.ravel() for column, values in columns.items()}
        for rollout_id, columns in zip(texts.rollout_id, read, strict=True)
    ]
    return make_table(TOP_CHOICES, rows)
