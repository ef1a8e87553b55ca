"""From raw receiver samples to points at the times that the timeline asked for."""
