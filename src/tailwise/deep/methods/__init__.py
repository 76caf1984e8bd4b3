"""One thin file per method, over the shared parts of `tailwise.deep`."""
