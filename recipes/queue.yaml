# Emulate a queue: from its rates and sizes, predict the exact distribution of its length.
# The target has no noise, so members start warm and the hard rows get the full step.
data: builtin:queue
target: ["p_*"]
out: runs/queue

shrinkage: 1.0
start: warm
monitor: tail
holdout: 0.0
weight_decay: 0.0
learner_args:
  dropout: 0.0
