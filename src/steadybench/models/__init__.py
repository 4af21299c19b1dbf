"""Transformer checkpoints: their readers, one decoder, its engines, and the model suites."""
