"""From an experiment's arms to runs, and from their scores to a verdict."""
