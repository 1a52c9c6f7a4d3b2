kind: train_vae
metadata: {about: Model-written and model-labelled sentences from five patterns}
spec:
  name: opinions
  file: opinions.csv
  batch_size: 32
  seed: 0
