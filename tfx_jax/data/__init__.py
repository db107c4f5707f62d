"""From files to batches: records, token ids, packed rows."""
