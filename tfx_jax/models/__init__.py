"""The stack arranged three ways, the heads on top of it, and the published settings."""
