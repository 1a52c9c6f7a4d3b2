# After vae.yaml: two sentences that it has not seen, each under both labels.
spec:
  model: opinions
  task: rewrite
  prompts:
    - {text: The soup was great last night., source_label: positive}
    - I hated the music and the pasta.
  conditions:
    - {name: positive, target_label: positive}
    - {name: negative, target_label: negative}
  decoding: {greedy: true}
