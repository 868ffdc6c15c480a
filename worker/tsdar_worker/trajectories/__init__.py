"""Trajectories from other programs: told apart by content, checked, and streamed."""
