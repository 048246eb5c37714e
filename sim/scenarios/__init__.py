"""What a run replays."""
