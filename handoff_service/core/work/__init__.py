"""The record of the work: what a thread's tool calls did, found by rule.

`facts` reads one item, `record` sums up a thread's facts without its text, and `text` writes the lines out.
"""
