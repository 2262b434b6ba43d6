# Does RL lose its gain without a few tokens, and how few fix one response? On 200 unseen problems.
# It takes about twenty minutes on two cores.
#   forkpoint run experiment.yaml --out runs/proof

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

problems: {path: ../demo/test.jsonl, limit: 200}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - profile
  - reranking
  # JS is above 0.07 at about 15% of RL's tokens on the validation problems.
  - cross_sample: {id: reverse, direction: reverse, gate: {js: 0.07}, control: replacements}
  - cross_sample: {id: oracle, gate: disagree, greedy: true, control: both}
  - minimal_fix
