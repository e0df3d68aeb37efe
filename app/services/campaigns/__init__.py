"""Creating, reading, updating and deleting campaigns, their ad lines and their events."""
