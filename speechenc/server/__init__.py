"""HTTP and WebSocket routes over `Model`."""
