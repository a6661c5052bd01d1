"""Training as a Slurm batch job, which clusters/slurm.sbatch starts."""
