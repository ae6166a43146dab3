"""From an encoder's frames to text."""
