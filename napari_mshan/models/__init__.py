"""Networks, their preprocessing and the model file."""
