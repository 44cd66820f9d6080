"""How well a model does, and warnings about a stream that teaches it little."""
