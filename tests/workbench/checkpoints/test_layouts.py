"""verl's Megatron folders, and contexts that YaRN stretches."""

import json

import pytest
import tiny
import torch

import forkpoint as fp
from forkpoint.workbench.models.checkpoint import Checkpoint
from forkpoint.workbench.models.spec import PairSpec, steps_of

IDS = [3, 4, 5]


def test_megatrons_export_is_found_from_any_folder_above_it(llama, tmp_path):
    actor, base = tmp_path / "global_step_20/actor", llama.folder / "base"
    export = tiny.save(llama.rl, actor / "model/huggingface")
    (actor / "ckpt_contents.json").write_text("{}")
    places = actor.parent, actor, actor / "model", export
    for place in places:
        assert fp.ModelPair.load(base, place).fingerprint("rl") == llama.pair.fingerprint("rl")
    later = str(export).replace("step_20", "step_40")
    assert steps_of(PairSpec(base=base, checkpoints=[export, later]).checkpoints) == [20, 40]

    (export / "model.safetensors").unlink()
    for place in places:
        with pytest.raises(fp.InputError, match=f"--backend megatron --local_dir {actor} --"):
            fp.ModelPair.load(base, place)

    tuned = tiny.save_adapter(llama.base, export / "adapter")
    pair = fp.ModelPair.load(base, actor.parent)
    assert pair.members["rl"].tokenizer.name_or_path == str(export)
    torch.testing.assert_close(
        tiny.logits(pair.model("rl").module, IDS), tiny.logits(tuned, IDS), atol=1e-4, rtol=0
    )


@pytest.fixture(scope="module")
def stretched(tmp_path_factory):
    """It declares 32 tokens, as Qwen's configs go on doing, and YaRN makes them 128."""
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
    rope["original_max_position_embeddings"] = 32
    base = tiny.model("llama", max_position_embeddings=32, rope_parameters=rope)
    rl, folder = tiny.nudged(base), tmp_path_factory.mktemp("yarn")
    return base, rl, tiny.save(base, folder / "base"), tiny.save(rl, folder / "rl")


def test_yarn_lets_responses_pass_the_declared_length(stretched, make_task):
    base, rl, *folders = stretched
    pair = fp.ModelPair.load(*folders)
    task = make_task(stop=(), questions=tiny.QUESTIONS[4:5], samples=6, max_new_tokens=200)
    rollouts = fp.sample(pair, task)
    assert (rollouts.prompt_ids.map(len) + rollouts.token_ids.map(len)).max() == 128
    expected = tiny.js(*(tiny.distributions(module, rollouts) for module in (base, rl)))
    assert fp.profile(pair, rollouts).js.to_numpy() == pytest.approx(expected, abs=1e-4)


def test_a_released_run_keeps_its_declared_length_and_says_so(
    stretched, write_config, tmp_path, monkeypatch
):
    config = write_config(
        tmp_path,
        pair={"base": str(stretched[2]), "rl": str(stretched[3])},
        problems={"path": "one.jsonl"},
        sampling={"samples": 1, "max_new_tokens": 40},
        steps=["sample"],
    )
    tiny.write_lines(tmp_path / "one.jsonl", [{"question": "Name a prime.", "answer": "7"}])
    with monkeypatch.context() as before:
        before.setattr(Checkpoint, "context_length", 32)
        record = fp.run(config, tmp_path / "run").record
    (tmp_path / "run/run.json").write_text(json.dumps(record | {"engine": 1}))
    shards = set(tmp_path.glob("run/shards/responses/*"))
    run = fp.run(config, tmp_path / "run")
    assert set(tmp_path.glob("run/shards/responses/*")) == shards
    assert "ended texts at 32 tokens in spite of YaRN" in str(run.record["warnings"])
