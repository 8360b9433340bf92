"""All that a forecast needs: learners, targets, the ensemble and its storage."""
