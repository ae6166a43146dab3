"""The threads that compute: how many, and sharing the cores with others."""
