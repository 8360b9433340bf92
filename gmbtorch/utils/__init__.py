"""Small helpers that every layer may use: argument checks, size limits, seeds and safe writes."""
