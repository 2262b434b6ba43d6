# What did RL teach the demo model? On 200 unseen problems, against the hardest controls.
# It takes about an hour on two cores.
#   forkpoint run experiment.yaml --out runs/taught

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

problems: {path: ../demo/test.jsonl, limit: 200}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - profile: {cutoff: 0.07}
  # Do a few tokens carry the gain, more than as many replacements at random do?
  - cross_sample: {gates: {js: [0.2, 0.07, 0.03]}, control: replacements}
  # Could the base get the gain alone, by sampling more carefully?
  - sharpening
  # Which kinds of decision carry it?
  - behaviours
  # Can a few fixed vectors do the same?
  - steering
