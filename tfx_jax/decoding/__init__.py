"""Search over any `protocols.Decoder`: sampling, of which greedy is a case, and beams."""
