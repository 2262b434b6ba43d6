# Qwen2.5-32B against DAPO, on AIME 2024. Each model takes 65 GB: give each its own `device`.
# It needs a GPU. It is tested on a tiny model of this architecture, and has not been run at size.
#   forkpoint run experiment.yaml --out runs/dapo

pair:
  base: Qwen/Qwen2.5-32B
  rl: BytedTsinghua-SIA/DAPO-Qwen-32B

problems: {dataset: HuggingFaceH4/aime_2024, split: train}

prompt: dapo

sampling: {samples: 32, temperature: 1.0, top_p: 0.7, max_new_tokens: 20480, seed: 0}

steps:
  - profile
  - reranking
  - gain_sources
  - cross_sample: {id: forward, gate: {js: 0.1}, budgets: [1, 4, 16, 64, null], control: replacements}
  - cross_sample: {id: reverse, direction: reverse, gate: {js: 0.1}, control: replacements}
  - cross_sample: {id: oracle, gates: {disagree: true, entropy: 1.2}, greedy: true, control: both}
  - forks: {decisions: 32}
  - extrapolate: {gate: {log_ratio: -0.3}, gammas: [0, 0.05]}
  - minimal_fix: {max_problems: 4}  # Each takes many replays of a long response.
