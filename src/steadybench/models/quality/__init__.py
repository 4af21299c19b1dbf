"""The suite `quality`: how well each variant of a checkpoint predicts a text."""

# A tokenizer's usual file, and its kinds. Here, so that the code which finds one is not in a score's key.
FAST = "tokenizer.json"
GGUF, DANTINOX, HUGGINGFACE, OLDER, T5 = "gguf", "dantinox", "huggingface", "older", "t5"
# How the notes begin that the table of variants repeats.
NO_KL, AS_CHANCE = "no kl or top1", "it predicts the text no better than chance"
