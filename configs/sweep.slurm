#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --requeue

# One task for each GPU. The output folder must be on a file system that all nodes share.
# A job that is pre-empted and requeued goes on from its checkpoints.
srun --kill-on-bad-exit dpjax sweep configs/galaxies.toml --out results/galaxies --distributed
