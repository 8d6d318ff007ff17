"""One module for each thing measured. Each has `measure(bench)`, which yields `Row`s, and is found by being here."""
