#!/bin/bash
# Trains on two nodes of eight GPUs. Submitted again, or requeued, it goes on from the checkpoint in --save.
#   sbatch slurm.sbatch MODEL --data FILE --batch N --steps N --save FOLDER [OPTION...]
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=04:00:00
# Five minutes before the time limit, the ranks are asked to save and stop. `scancel --signal=INT JOB` asks
# the same at any time, whereas a plain scancel kills them after the cluster's KillWait.
#SBATCH --signal=INT@300

exec srun shardc train --device cuda --tp 8 --dp 2 --auto-resume "$@"
