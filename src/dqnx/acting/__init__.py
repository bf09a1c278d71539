"""From Q-values to actions: the actor, its explorers, and what each env has seen."""
