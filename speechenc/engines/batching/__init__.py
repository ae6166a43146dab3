"""Sharing one engine among threads: whose work runs next, and what runs with it."""
