"""The adaptive loop, as steps over database rows. `advance.advance` is the whole of it."""
