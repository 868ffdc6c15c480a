#!/bin/bash
# One GPU for a standing tsdar cluster. With tsdar on the PATH, this asks for eight:
#   sbatch --array=1-8 deploy/worker.sbatch head.lab ~/worker.env
#SBATCH --job-name=tsdar
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
scheduler=${1:?Give the host of the scheduler, then the path of worker.env}
secrets=${2:?Give the path of worker.env}

# With exec the worker itself gets SIGTERM, on which running segments upload what they have.
exec tsdar worker --scheduler "$scheduler" --secrets "$secrets" --device "${TSDAR_DEVICE:-gpu}" --patience 600
