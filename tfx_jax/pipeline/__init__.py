"""From a trained model to text, labels and spans."""
