# Multiple choice. Is a gain in knowledge, or only in giving an answer that can be read?
#   forkpoint run experiment.yaml --out runs/choices

pair: {base: HuggingFaceTB/SmolLM2-135M, rl: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}

# Laid out as MMLU is. The options follow the question as lines of "A. text".
problems: {path: ../demo/tasks/choices.jsonl}

slice_by: subject

prompt:
  chat: true
  system: "Answer this question about {subject}."  # Any column can be placed.
  template: "{question}\nWhich option is right?"

sampling: {samples: 2, temperature: 0.6, max_new_tokens: 24, seed: 0}

steps:
  - profile: {policy: rl}
  - cross_sample: {gate: {js: 0.1}, control: replacements}
