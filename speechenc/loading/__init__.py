"""From the name of a model to its networks: the hub, conversion and the cache."""
