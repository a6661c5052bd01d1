"""From messages to tokens, through the model's own chat template."""
