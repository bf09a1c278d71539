"""Envs with several players: PettingZoo's and pgx's behind one `Game`, and who sits where."""
