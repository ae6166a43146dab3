"""From audio to frames, and from frames to text."""
