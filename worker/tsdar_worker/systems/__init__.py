"""From the files that a scientist has to a system that can be simulated."""
