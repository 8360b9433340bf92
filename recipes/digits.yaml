# Class probabilities for handwritten digits, joined by the TV median.
data: builtin:digits
target: [target]
kind: labels
out: runs/digits

geometry: tv
shrinkage: 0.25 # These labels have little noise, so reweighting is safe.
