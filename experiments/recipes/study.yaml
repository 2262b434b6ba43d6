# Several trained models on several sets of problems, in one table.
#   forkpoint run experiment.yaml --out runs/study

pair: {base: HuggingFaceTB/SmolLM2-135M, dtype: float32}

models:
  grpo-15: ../demo/checkpoints/step-15
  grpo-30: ../demo/checkpoints/step-30
  grpo-60: ../demo/adapter
  instruct: HuggingFaceTB/SmolLM2-135M-Instruct

problems:
  familiar: ../demo/test.jsonl  # Worded like the training problems.
  clean: ../demo/clean_test.jsonl  # With wording and numbers that GRPO never trained on.
  limit: 32

for_each: [models, problems]  # It also adds the steps `agreement` and `summary`.

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 2, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - profile: {cutoff: 0.07}
  - cross_sample: {gate: {js: 0.07}, control: replacements}
