# What did RL change? As it stands this runs on the bundled pair. Put in your own models and problems.
#   forkpoint run experiment.yaml --out runs/first
# Paths are relative to this file.

pair:
  # Each is a hub id, a folder or a PEFT adapter, or {path: ..., revision: ..., subfolder: ...}.
  base: HuggingFaceTB/SmolLM2-135M
  rl: ../demo/adapter
  dtype: float32  # auto takes half precision on a GPU, and float32 on a CPU where that fits

problems:
  # JSONL, JSON, CSV or Parquet. For a hub dataset, use: dataset, name and split.
  path: ../demo/test.jsonl
  limit: 48

slice_by: kind?  # Results for each value of a column. With ?, it is skipped if the problems lack it.

# Use the prompt that RL was trained with. Named ones: chat, abel, qwen-boxed, dapo, boxed, reasonmaxxer.
prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, top_p: 1.0, max_new_tokens: 48, seed: 0}

# grading: {reward: my_reward.py:score}  # in place of the built-in grader

steps:  # A step gets what it needs (rollouts, a profile) by itself, once.
  # Where do the two differ?
  - profile: {policy: rl, cutoff: 0.07}
  # Do those tokens carry the gain? The control replaces as many tokens at random.
  - cross_sample: {direction: forward, gate: {js: 0.07}, control: replacements}
  # How does the gain grow as the gate widens?
  - cross_sample: {id: curve, gates: {js: [0.2, 0.07, 0.03]}, control: false}
  # Which parts make the choice, and which of them act straight on the logits?
  - patch: {decisions: 8, components: [head, mlp]}
  - path_patch: {decisions: 8}
  # At which layer do the two part, and where do their heads look?
  - lens: {decisions: 8}
  # Data that trains the gain in.
  - export: {format: reasonmaxxer, gate: {entropy: p50}, max_problems: 400, keep_shortest: 1, keep_each: 2}
