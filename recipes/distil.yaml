# Distil a forest of 300 trees into small networks, and certify the student in sqrt-KL.
data: builtin:forest
target: ["p_*"]
out: runs/distil

geometry: kl
shrinkage: 1.0
learner_args:
  width: 64
  dropout: 0.0
