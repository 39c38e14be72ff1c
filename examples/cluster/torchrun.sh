#!/bin/bash
# Run this on each of two nodes of eight GPUs, with NODE 0 on FIRST_HOST and 1 on the other. Run again, it goes on
# from the checkpoint in --save.
#   torchrun.sh FIRST_HOST NODE MODEL --data FILE --batch N --steps N --save FOLDER [OPTION...]
set -eu
first=$1 node=$2
shift 2

# Asked to stop, the ranks get this long to finish a step and save. The default is 30 seconds.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${SAVE_SECONDS:-120}
exec torchrun --nnodes 2 --nproc-per-node 8 --node-rank "$node" --master-addr "$first" --master-port 29500 \
    --no-python -- shardc train --device cuda --tp 8 --dp 2 --auto-resume "$@"
