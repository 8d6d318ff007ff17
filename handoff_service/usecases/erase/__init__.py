"""Erasing one item: finding its copies, and clearing them and all that was made from them."""
