# Qwen2.5-Math-1.5B against the last of RELEX's checkpoints, greedily, on MATH-500.
# It needs a GPU. It is tested on a tiny model of this architecture, and has not been run at size.
#   forkpoint run experiment.yaml --out runs/relex

pair:
  base: Qwen/Qwen2.5-Math-1.5B
  rl: {path: relex-rlvr/RLVR-Qwen2.5-Math-1.5B, revision: step_500}

problems: {dataset: HuggingFaceH4/MATH-500, split: test, limit: 200}

prompt: qwen-boxed

sampling: {samples: 1, temperature: 0, max_new_tokens: 4096, seed: 0}

steps:
  - profile
  - reranking
  - cross_sample: {id: forward, gate: {js: 0.1}, budgets: [1, 4, 16, 64, null], control: replacements}
  - cross_sample: {id: reverse, direction: reverse, gate: {js: 0.1}, control: replacements}
  - cross_sample: {id: oracle, gates: {disagree: true, entropy: 1.2}, greedy: true, control: both}
  - forks: {decisions: 32, samples: 1}
  - minimal_fix: {max_problems: 32}
