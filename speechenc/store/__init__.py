"""Reading, checking and writing model files: GGUF, checkpoints, the hub. Knows no family."""
