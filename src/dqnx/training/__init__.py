"""The ways to drive the learner: `train`'s loop with its two drivers, and `Learner`."""
