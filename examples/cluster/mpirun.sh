#!/bin/bash
# Trains on this node and another, each of eight GPUs. Run again, it goes on from the checkpoint in --save.
#   mpirun.sh OTHER_HOST MODEL --data FILE --batch N --steps N --save FOLDER [OPTION...]
set -eu
here=$(hostname) other=$1
shift

# With --address, the ranks watch each other over their own connections, and name a dead one at once.
exec mpirun -n 16 --host "$here:8,$other:8" --bind-to none -x LD_LIBRARY_PATH \
    "$(command -v shardc)" train --device cuda --tp 8 --dp 2 --address "$here" --auto-resume "$@"
