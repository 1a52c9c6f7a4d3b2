"""The `train_classifier` job, which makes a head to steer by."""
