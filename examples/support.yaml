about: a short message from a customer to an online shop's support team
labels:
  delivery: their order is late or has not arrived
  damaged: the item they received is damaged or broken
  billing: they were charged the wrong amount
  account: they cannot log in to their account
per_label: 40
splits: {train: 0.8, test: 0.2}
