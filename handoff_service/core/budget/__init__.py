"""How much a target can hold: model profiles, token counting, and the formula for a budget."""
