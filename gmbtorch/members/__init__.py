"""The members of an ensemble, and how each is built from its learner."""
