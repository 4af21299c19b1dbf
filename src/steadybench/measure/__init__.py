"""The one harness that times every suite."""
