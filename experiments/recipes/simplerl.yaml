# Qwen2.5-1.5B against its SimpleRL-Zoo version, on GSM8K. For 0.5B, change both sizes.
# It needs a GPU. It is tested on a tiny model of this architecture, and has not been run at size.
#   forkpoint run experiment.yaml --out runs/simplerl

pair:
  base: Qwen/Qwen2.5-1.5B
  rl: hkust-nlp/Qwen-2.5-1.5B-SimpleRL-Zoo

problems: {dataset: openai/gsm8k, name: main, split: test, limit: 200}

prompt: abel

sampling: {samples: 8, temperature: 1.0, top_p: 0.95, max_new_tokens: 16000, seed: 0}

steps:
  - profile
  - reranking
  - gain_sources
  - cross_sample: {id: forward, gate: {js: 0.1}, budgets: [1, 4, 16, 64, null], control: replacements}
  - cross_sample: {id: reverse, direction: reverse, gate: {js: 0.1}, control: replacements}
  - cross_sample: {id: oracle, gates: {disagree: true, entropy: 1.2}, greedy: true, control: both}
  - forks: {decisions: 32}
  - minimal_fix: {max_problems: 32}
  - patch: {decisions: 32}
  - path_patch: {decisions: 32}
  - export:
      # ReasonMaxxer's authors used a gate of 1.4, 50 problems and the shortest 0.8 of rollouts.
      gate: {entropy: p50}
      max_problems: 400
      keep_shortest: 1
      keep_each: 2
      problems: {split: train, limit: 300}  # Never train on the problems that you evaluate on.
      sampling: {samples: 20, temperature: 0.6}
