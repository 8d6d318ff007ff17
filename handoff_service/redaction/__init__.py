"""Finding secrets in text: the rules, and the scanner that applies them."""
