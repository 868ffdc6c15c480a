"""One module for each kind of task. Each has `run(job, packed_order)`, which returns the result."""
