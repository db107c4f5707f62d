"""One step, one loop, and what they write down."""
