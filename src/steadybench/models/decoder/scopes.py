"""The names under which a profiler's trace shows the decoder's parts. They change nothing that is computed."""

ATTENTION, FEED_FORWARD, HEAD = "attention", "feed_forward", "output_head"
WHOLE_BLOCK = "whole_block"  # one kernel, which does both of the first two
