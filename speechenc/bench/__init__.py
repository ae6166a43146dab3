"""Timing models over a sweep of settings, each in a process of its own."""
