"""Looking at a config before training it."""
