"""The one Flax decoder, and the operations that an engine supplies to it."""
