"""The tasks that run on a slot: prepare, equilibrate, simulate, import and analyse."""
