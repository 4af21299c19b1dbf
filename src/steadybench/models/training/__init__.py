"""The suite `train`: one step of forward, backward and AdamW."""
