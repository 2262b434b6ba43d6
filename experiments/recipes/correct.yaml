# From a base model and problems to an adapter, with no RL; then base, corrected and RL on unseen problems.
#   forkpoint run experiment.yaml --out runs/correct

# `rl` is only for the comparison and for kl_lora, and may be left out.
pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

# To split one file instead: {path: FILE, parts: {test: 200, train: null}}
problems: {path: ../demo/train.jsonl, limit: 300}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  # Later rounds sample from the model in training. `rounds: 1` is purely offline, and gains less.
  - train: {id: corrected, rounds: 3}
  - compare: {problems: {path: ../demo/clean_test.jsonl}}
