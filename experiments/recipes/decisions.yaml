# Which decisions matter, and where does the gain come from? The analyses beyond cross-sampling.
#   forkpoint run experiment.yaml --out runs/decisions

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

models: {instruct: HuggingFaceTB/SmolLM2-135M-Instruct}

problems: {path: ../demo/test.jsonl, limit: 40}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 8, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - gain_sources
  - forks: {decisions: 16}
  - pivotal_tokens: {sampling: {top_p: 0.95, top_k: 20}, rollouts: 6}
  - step_potential: {separator: ".", probe: " The answer is ", rollouts: 40}
  - prefix_transfer: {sampling: {samples: 2}}
  - extrapolate: {gammas: [0.1, 0.5], sampling: {samples: 2}}
  - transfer: {model: instruct, sampling: {samples: 2}}
