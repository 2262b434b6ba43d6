"""The half of `verl_check.py` that runs in verl's environment, from the export's folder."""

import asyncio
import json
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import hydra
import torch
import verl
from verl.trainer.ppo.reward import load_reward_manager
from verl.utils import hf_tokenizer
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn


async def load_and_reward(launch: list[str], responses: list[dict[str, Any]]) -> dict[str, Any]:
    folder = Path(verl.__file__).parent / "trainer/config"
    with hydra.initialize_config_dir(str(folder), version_base=None):
        config = hydra.compose("ppo_trainer", [*launch, "data.filter_overlong_prompts=true"])
    tokenizer = hf_tokenizer(config.actor_rollout_ref.model.path)
    dataset = RLHFDataset(config.data.train_files, tokenizer, config.data)
    rows = {
        row["extra_info"]["problem_id"]: row
        for row in map(dataset.__getitem__, range(len(dataset)))
    }
    keywords = {"add_generation_prompt": True, "return_dict": False}
    keywords |= config.data.apply_chat_template_kwargs
    prompts = {
        name: tokenizer.apply_chat_template(row["raw_prompt"], **keywords)
        for name, row in rows.items()
    }
    manager = load_reward_manager(config, tokenizer)

    async def reward(response: dict[str, Any]) -> float:
        ids = torch.tensor(response.get("token_ids") or tokenizer.encode(response["text"]))
        row = rows[response["problem_id"]] | {
            "responses": ids,
            "attention_mask": torch.ones_like(ids),
        }
        result = await manager.run_single(verl.DataProto.from_single_dict(collate_fn([row])))
        return result["reward_score"]

    return {"prompts": prompts, "rewards": await asyncio.gather(*map(reward, responses))}


if __name__ == "__main__":
    if find_spec("forkpoint"):
        raise SystemExit("This environment has forkpoint, so it would prove nothing.")
    request, reply = map(Path, sys.argv[1:])
    result = asyncio.run(load_and_reward(**json.loads(request.read_text())))
    versions = {"version": version("verl"), "transformers": version("transformers")}
    reply.write_text(json.dumps(result | versions))
