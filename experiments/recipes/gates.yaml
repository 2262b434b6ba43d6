# Which gate finds the decisions best? Each at about a tenth and a fifth of the base's tokens.
#   forkpoint run experiment.yaml --out runs/gates

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

problems: {path: ../demo/test.jsonl, limit: 64}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 2, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  - cross_sample:
      gates:
        js: [p90, p80]  # A percentile of that measure on the base's own responses.
        kl: [p90, p80]
        entropy: [p90, p80]
        log_ratio: [p10, p20]  # This one fires at low values.
        surprisal: [p90, p80]
        disagree: true
      control: replacements  # As many tokens, replaced at random positions.
