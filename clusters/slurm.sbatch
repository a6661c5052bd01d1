#!/usr/bin/env bash
# Runs `clawtree train` on the nodes of a Slurm job. Before the time limit it saves, requeues itself and then resumes.
# With Clawtree's virtual environment active:
#
#   sbatch --nodes 2 --gpus-per-node 8 --mem 800G --time 24:00:00 clusters/slurm.sbatch RECIPE KEY=VALUE...
#
# Options given to sbatch replace those below. See docs/cluster.md.
#
#SBATCH --job-name=clawtree
#SBATCH --output=clawtree-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#
# The CPUs and the memory of each node. To ask by --cpus-per-gpu or --mem-per-cpu, remove the line that it replaces.
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#
# The seconds before the time limit at which the run stops. They must cover one step and one checkpoint.
#SBATCH --signal=B:USR1@900

set -euo pipefail
# That warning must not end the job before Clawtree listens for it.
trap '' USR1

if ! python -P -c 'import clawtree.cli' 2> /dev/null; then
  echo "clawtree: it is not installed in this job's Python; activate its virtual environment before sbatch" >&2
  exit 2
fi
exec python -P -m clawtree.cli.slurm "$@"
