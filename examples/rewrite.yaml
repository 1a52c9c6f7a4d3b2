# After vae.yaml: each ticket under each label.
spec:
  model: tickets
  task: rewrite
  prompts:
    - {text: I was charged twice this month., source_label: billing}
    - My parcel has still not arrived.
  conditions:
    - {name: billing, target_label: billing}
    - {name: delivery, target_label: delivery}
    - {name: login, target_label: login}
  decoding: {greedy: true}
