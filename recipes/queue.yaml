# Emulate a queue: from its rates and sizes, predict the exact distribution of its length.
# The target has no noise, so members start warm and the hard rows gain weight fast.
data: builtin:queue
target: ["p_*"]
start: warm
head_start: 4
warm_rate: 0.08
alpha: 0.96
shrinkage: 5
monitor: tail
weight_decay: 0.0
learner_args: {activation: silu, dropout: 0.0, n_branches: 2}
out: runs/queue
