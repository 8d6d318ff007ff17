"""The HTML page that explains a handoff. `write.py` gathers what it shows, and fills in `page.html`."""
