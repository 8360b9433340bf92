# The queue emulator on every GPU of one machine. Each process draws its own batches, and scores
# its own share of the rows. On several machines, start it with torchrun; see docs/scaling.md.
data: builtin:queue
target: ["p_*"]
accelerator: cuda
devices: -1
batch_size: 1024
out: runs/gpus
