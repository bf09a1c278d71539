"""One run: building it from settings, its loop, what is due when, its record and its display."""
