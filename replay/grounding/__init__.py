"""Whether the figures in an answer follow from what the model was given. No model is asked."""
