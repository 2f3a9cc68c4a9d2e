#!/bin/bash
# sbatch --nodes 5 accept.sbatch SPEC.toml [options of feedcheck accept]
#SBATCH --job-name=feedcheck
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=10:00:00
# For real GPUs, add --gpus-per-node to sbatch.
set -euo pipefail

hosts=--hosts=slurm junit=--junit=feedcheck-$SLURM_JOB_ID.xml
for argument; do
  case $argument in
    --hosts | --hosts=*) hosts= ;;
    --junit | --junit=*) junit= ;;
  esac
done
exec feedcheck accept ${hosts:+"$hosts"} ${junit:+"$junit"} "$@"
