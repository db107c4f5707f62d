"""The parts of the one block, and the stack that repeats it."""
