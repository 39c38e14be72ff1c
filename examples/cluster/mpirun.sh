#!/bin/bash
# Trains on this node and another, each of eight GPUs. Run again, it goes on from the checkpoint in --save.
#   mpirun.sh OTHER_HOST MODEL --data FILE --batch N --steps N --save FOLDER [OPTION...]
set -eu
here=$(hostname) other=$1
shift

# With --address, the ranks watch each other over their own connections, and name a dead one at once.
# Asked to stop, mpirun waits for its timeout, passes the request on, and waits as long again before it kills the
# ranks. They need that time to finish a step and save, and the default is one second.
exec mpirun -n 16 --host "$here:8,$other:8" --bind-to none -x LD_LIBRARY_PATH \
    --mca odls_base_sigkill_timeout "${SAVE_SECONDS:-120}" \
    "$(command -v shardc)" train --device cuda --tp 8 --dp 2 --address "$here" --auto-resume "$@"
