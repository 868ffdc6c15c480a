"""Slots and the tasks that run on them, with all that needs OpenMM or knows a file format."""
