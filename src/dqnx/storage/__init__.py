"""Files: each is written whole or not at all, holds no code, and says what it is."""
