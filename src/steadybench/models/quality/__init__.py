"""The suite `quality`: how well each variant of a checkpoint predicts a text."""
