"""The blocks that families share."""
