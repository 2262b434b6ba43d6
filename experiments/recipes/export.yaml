# Correction data as files: two for TRL, and one that `train` reads back and `compare` scores.
#   forkpoint run experiment.yaml --out runs/export

# `rl` is only for the comparison, and may be left out.
pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

problems: {path: ../demo/train.jsonl, limit: 240}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 8, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - export: {gate: {entropy: p50}, max_problems: 400, keep_shortest: 1, keep_each: 2}
  - export: {id: sft, format: sft, gate: {entropy: p50}, max_problems: 400, keep_shortest: 1}
  - export: {id: dpo, format: dpo, gate: {entropy: p50}, max_problems: 400, keep_shortest: 1}
  - train: {id: corrected, data: export, rounds: 1}  # Or a file, such as one that you curated in the app.
  - compare: {problems: {path: ../demo/clean_test.jsonl}}
