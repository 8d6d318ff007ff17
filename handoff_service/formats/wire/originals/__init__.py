"""Giving messages back exactly as they were recorded.

`record` cuts each message into a part for each of its items, `template` takes the item's own content out of that part,
and `replay` puts the messages together again for a target that speaks their format.
"""
