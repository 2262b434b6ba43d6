# Steering vectors with every default, made from the training problems.
pair: {base: HuggingFaceTB/SmolLM2-135M, rl: adapter, dtype: float32}
problems: {path: test.jsonl, limit: 100}
prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]
sampling: {samples: 2, temperature: 0.6, top_p: 1.0, max_new_tokens: 48, seed: 0}
steps:
  - steering: {fit_on: train.jsonl}
