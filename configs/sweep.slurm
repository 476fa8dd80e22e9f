#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=01:00:00
#SBATCH --requeue

# One task for each GPU. The output folder must be on a file system that all nodes share.
# At the time limit, or when pre-empted, the job gets SIGTERM and writes its checkpoints. It goes on
# from them when it is requeued or submitted again, so do not add --overwrite.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    dpjax sweep configs/galaxies_priors.toml --out results/galaxies_priors --distributed --device gpu
