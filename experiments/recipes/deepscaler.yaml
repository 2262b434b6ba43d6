# DeepSeek-R1-Distill-Qwen-1.5B against DeepScaleR, on AIME 2024.
# It needs a GPU. It is tested on a tiny model of this architecture, and has not been run at size.
#   forkpoint run experiment.yaml --out runs/deepscaler

pair:
  base: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
  rl: agentica-org/DeepScaleR-1.5B-Preview

problems: {dataset: HuggingFaceH4/aime_2024, split: train}

prompt: deepscaler

sampling: {samples: 16, temperature: 0.6, top_p: 0.95, max_new_tokens: 32768, seed: 0}

steps:
  - profile
  - reranking
  - gain_sources
  - cross_sample: {id: forward, gate: {js: 0.1}, budgets: [1, 4, 16, 64, null], control: replacements}
  - cross_sample: {id: reverse, direction: reverse, gate: {js: 0.1}, control: replacements}
  - cross_sample: {id: oracle, gates: {disagree: true, entropy: 1.2}, greedy: true, control: both}
  - forks: {decisions: 32}
  - step_potential
  - minimal_fix: {max_problems: 4}  # Each takes many replays of a long response.
