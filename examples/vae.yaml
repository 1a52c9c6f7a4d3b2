kind: train_vae
metadata: {about: Model-written and model-labelled support tickets}
spec:
  name: tickets
  file: tickets.csv
  seed: 0
