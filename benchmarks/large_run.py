"""A run of the size that users have, made by stretching a small real one."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import forkpoint as fp
from forkpoint.experiments.recipes import recipe_path
from forkpoint.workbench.rollouts.decisions import totals_by_rollout
from forkpoint.workbench.storage.shards import shard_name, write_shard
from forkpoint.workbench.storage.writer import write_record

LENGTH, COPIES = 16_000, 10
_SMALL = {"problems.limit": 8} | {
    f"steps.{name}.decisions": 2 for name in ("patch", "path_patch", "lens")
}
_RESPONSES_PER_SHARD = 3


def large_run(folder: Path) -> fp.Run:
    """Each policy has 320 responses of 16,000 tokens, spliced from real profiled text."""
    if (folder / "run.json").exists() and (folder / "stretched").exists():
        return fp.Run.open(folder)
    small, draws = fp.run(recipe_path("demo"), folder, _SMALL), np.random.default_rng(0)
    tokens, vocabulary = small.table("tokens"), small.table("vocabulary")["bytes"].to_numpy()

    def spliced(rollout_id: str) -> pd.DataFrame:
        start = int.from_bytes(rollout_id.encode()) % len(tokens)
        rows = tokens.iloc[(start + np.arange(LENGTH)) % len(tokens)]
        return rows.assign(rollout_id=rollout_id, position=np.arange(LENGTH))

    def stretched(row: dict[Any, Any]) -> dict[Any, Any]:
        ids = spliced(row["rollout_id"]).token_id.to_numpy()
        lists = {n: v for n, v in row.items() if isinstance(v, np.ndarray) and n != "prompt_ids"}
        lists = {
            name: _jittered(np.resize(values, LENGTH), draws) for name, values in lists.items()
        }
        switches = np.arange(0, LENGTH, 20)[: None if len(row.get("switch_positions", ())) else 0]
        text = b"".join(vocabulary[ids]).decode(errors="replace")
        return row | lists | {"token_ids": ids, "text": text, "switch_positions": switches}

    def store(table: str, key: str, frame: pd.DataFrame) -> str:
        write_shard(folder / (name := shard_name(table, f"large-{key}")), table, frame)
        return name

    shards: dict[str, list[str]] = {}
    for policy, rollouts in small.table("rollouts").groupby("policy"):
        rows = pd.DataFrame(map(stretched, _copied(rollouts).to_dict("records")))
        parts = enumerate(_in_parts(rows, 4))
        shards[str(policy)] = [store("rollouts", f"{len(shards)}-{n}", part) for n, part in parts]
    profile, totals = [], []
    profiled = _copied(small.table("rollouts", step="profile"))
    for number, part in enumerate(_in_parts(profiled, _RESPONSES_PER_SHARD)):
        rows = pd.concat(map(spliced, part.rollout_id))
        noisy = {
            name: _jittered(rows[name].to_numpy(), draws) for name in rows.select_dtypes("float32")
        }
        for name in ("top_logp_base", "top_logp_rl"):
            noisy[name] = list(_jittered(np.stack(rows[name].tolist()), draws))
        profile.append(store("tokens", str(number), rows.assign(**noisy)))
        totals.append(totals_by_rollout(rows).assign(shard=profile[-1]))
    corrections = pd.DataFrame(
        map(stretched, _copied(small.table("corrections")).to_dict("records"))
    )
    replaced = {
        "tokens": profile,
        "token_totals": [store("token_totals", "0", pd.concat(totals))],
        "problems": [store("problems", "0", _copied(small.table("problems")))],
        "corrections": [store("corrections", "0", corrections)],
    }
    used = {s["id"]: small.table("rollouts", step=s["id"]).policy.unique() for s in small.steps}
    for step in small.record["steps"]:
        large_tables = replaced | {
            "rollouts": [name for policy in used[step["id"]] for name in shards[policy]]
        }
        step["tables"] |= {
            name: large_tables[name] for name in large_tables.keys() & step["tables"].keys()
        }
    write_record(folder, small.record)
    (folder / "stretched").touch()
    return fp.Run.open(folder)


def _copied(rows: pd.DataFrame) -> pd.DataFrame:
    copies = pd.concat(rows.assign(problem_id=rows.problem_id + f"-{n}") for n in range(COPIES))
    if "rollout_id" not in copies:
        return copies
    policy = copies.rollout_id.str.rsplit("/", n=2).str[0]
    return copies.assign(
        rollout_id=policy + "/" + copies.problem_id + "/" + copies.sample_index.astype(str)
    )


def _in_parts(rows: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    return [rows.iloc[start : start + size] for start in range(0, len(rows), size)]


def _jittered(values: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    """Repeated floats would compress, and so read, far better than real ones."""
    if values.dtype.kind != "f":
        return values
    return values * draws.uniform(0.99, 1, values.shape).astype(values.dtype)
