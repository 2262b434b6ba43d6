# Trajectories with a tool, from a file. The tool's turns are context: both models read them, and
# nothing profiles, patches or trains on them.
#   forkpoint run experiment.yaml --out runs/tools

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}

# A script wrote these, as models this small cannot call tools. Put in those of your own model.
# An export takes the base's responses. For a profile of the RL model's, say `rl` throughout.
rollouts: {path: ../demo/tasks/calculator.jsonl, policy: base}

steps:
  - profile: {policy: base}
  - patch: {policy: base, decisions: 4}
  - export: {format: sft, gate: {entropy: p50}, max_problems: 400, keep_shortest: 1}
