# Qwen2.5-7B against its SimpleRL-Zoo version, on MATH-500. So too 14B, 32B and Math-7B.
# It needs a GPU. It is tested on a tiny model of this architecture, and has not been run at size.
#   forkpoint run experiment.yaml --out runs/simplerl-7b

pair:
  base: Qwen/Qwen2.5-7B
  rl: hkust-nlp/Qwen-2.5-7B-SimpleRL-Zoo

problems: {dataset: HuggingFaceH4/MATH-500, split: test, limit: 200}

prompt: qwen-boxed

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
