"""Training as a Slurm batch job, which docs/clusters/slurm.sbatch starts."""
