# Emulate a queue: from its rates and sizes, predict the exact distribution of its length.
# The pilot fits find no noise, so members start warm and the hard rows gain weight fast.
data: builtin:queue
target: ["p_*"]
out: runs/queue
