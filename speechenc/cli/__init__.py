"""The commands, and what they draw. Heavy imports wait until a command needs them."""
