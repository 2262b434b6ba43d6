# What did RL do to the weights and the states, and how much of the gain does each rank keep?
#   forkpoint run experiment.yaml --out runs/weights

pair:
  base: HuggingFaceTB/SmolLM2-135M
  rl: ../demo/adapter
  dtype: float32  # Half precision would round part of an edit away.

problems: {path: ../demo/test.jsonl, limit: 100}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - weights  # It needs no problems, and loads no model.
  - weight_edits:
      edits:
        # This adapter has rank 4. For a full-weight run, try [1, 4, 16, 64, 256].
        - {rank: [1, 2, 3]}
        - {rank: 1, rescale: true, modules: [attention, mlp]}  # AlphaRL's rank-1 model
  - representations: {stride: 5}  # These responses are short. The usual stride is 40.
