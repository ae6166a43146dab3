"""Where results go, and their formats. A writer streams, in memory that does not grow."""
