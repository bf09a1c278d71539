"""The colours of curves, bars and planes."""

COLORS = ("#2a6fbb", "#d9622b", "#2e9160", "#9456b8", "#b8860b", "#c23b6e", "#178f9c", "#6b6b6b")
