name: reviews
spec:
  prompts_file: reviews.csv
  conditions:
    - name: positive
      template: "A customer's review of the {product}: {text}"
      attributes: [{name: sentiment, label: positive}]
    - name: negative
      template: "A customer's review of the {product}: {text}"
      attributes: [{name: sentiment, label: negative}]
  samples_per_prompt: 4
  seed: 7
