# Does a correction earn GRPO's gain, and does its gate matter? Five methods, each on three seeds.
#   forkpoint run experiment.yaml --out runs/controls

# On a GPU, or a CPU that has bfloat16, `--set pair.dtype=bfloat16` is faster.
pair: {base: HuggingFaceTB/SmolLM2-135M, rl: ../demo/adapter, dtype: float32}

problems: {path: ../demo/train.jsonl, limit: 300}

prompt:
  template: "Q: Joe has 4 hats and gets 3 more. How many hats does Joe have?\nA: Joe starts with 4 hats. He gets 3 more, so he has 4 + 3 = 7 hats. The answer is 7.\nQ: {question}\nA:"
  stop: ["\n"]

sampling: {samples: 4, temperature: 0.6, max_new_tokens: 48, seed: 0}

steps:
  # Each round samples from the model that the one before has trained.
  - train: {id: three_rounds_0, rounds: 3, sampling: {seed: 0}}
  - train: {id: three_rounds_1, rounds: 3, sampling: {seed: 1}}
  - train: {id: three_rounds_2, rounds: 3, sampling: {seed: 2}}
  # Purely offline, on the half of the tokens with the highest entropy.
  - train: {id: one_round_0, rounds: 1, sampling: {seed: 0}}
  - train: {id: one_round_1, rounds: 1, sampling: {seed: 1}}
  - train: {id: one_round_2, rounds: 1, sampling: {seed: 2}}
  # The same responses, and all of their tokens.
  - train: {id: no_gate_0, rounds: 1, gate: {random: 1}, sampling: {seed: 0}}
  - train: {id: no_gate_1, rounds: 1, gate: {random: 1}, sampling: {seed: 1}}
  - train: {id: no_gate_2, rounds: 1, gate: {random: 1}, sampling: {seed: 2}}
  # The same responses, and a random half of their tokens.
  - train: {id: random_gate_0, rounds: 1, gate: {random: 0.5}, sampling: {seed: 0}}
  - train: {id: random_gate_1, rounds: 1, gate: {random: 0.5}, sampling: {seed: 1}}
  - train: {id: random_gate_2, rounds: 1, gate: {random: 0.5}, sampling: {seed: 2}}
  # Rejection-sampling fine-tuning: every token of every right response.
  - train: {id: rft_0, rounds: 1, method: rft, sampling: {seed: 0}}
  - train: {id: rft_1, rounds: 1, method: rft, sampling: {seed: 1}}
  - train: {id: rft_2, rounds: 1, method: rft, sampling: {seed: 2}}
  - compare:
      problems: {path: ../demo/clean_test.jsonl}
      seeds:  # Each method is also held against the first.
        one_round: [one_round_0, one_round_1, one_round_2]
        three_rounds: [three_rounds_0, three_rounds_1, three_rounds_2]
        no_gate: [no_gate_0, no_gate_1, no_gate_2]
        random_gate: [random_gate_0, random_gate_1, random_gate_2]
        rft: [rft_0, rft_1, rft_2]
