# Class probabilities for handwritten digits, joined by the TV median.
data: builtin:digits
target: [target]
kind: labels
out: runs/digits

geometry: tv
