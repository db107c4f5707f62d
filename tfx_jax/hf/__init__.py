"""Hugging Face checkpoints: one table for each family, which import and export both read."""
