# A reward from 0 to 1, from a function in TRL's form that reads a column of the problems.
#   forkpoint run experiment.yaml --out runs/graded

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}

problems: {path: ../demo/tasks/sentences.jsonl}

slice_by: word_count

prompt: {name: chat}

sampling: {samples: 2, temperature: 0.6, max_new_tokens: 32, seed: 0}

grading:
  reward: ../demo/word_reward.py:words_used
  outcome: reward  # Findings, recovery and advantages use the mean reward.

steps:
  - profile: {policy: rl}
  - cross_sample: {gate: {js: 0.1}, control: replacements}
