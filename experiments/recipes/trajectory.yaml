# At which step did each decision change, and could the end have been foreseen?
#   forkpoint run experiment.yaml --out runs/trajectory

pair:
  base: HuggingFaceTB/SmolLM2-135M
  rl: {path: ../demo/adapter, step: 60}
  # A glob, a list in training order, or on the hub {revisions: [step_10, step_20]}.
  checkpoints: ../demo/checkpoints/step-*
  dtype: float32

problems: {path: ../demo/test.jsonl, limit: 100}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - trajectory
  - forecast: {fit_until: 30}  # With `to: 90` and `save_models: true`, it writes later models.
