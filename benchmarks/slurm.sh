#!/usr/bin/env bash
# Runs launch/slurm.sh under a real Slurm of one node with two CPU tasks: a finish, a crash, the time limit, scancel.
#
#   apt-get install slurm-wlm munge && PYTHON=.venv/bin/python benchmarks/slurm.sh
#
# It must be root. Its daemons and their files are its own, and go when it ends.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
chmod 755 "$work"
export SLURM_CONF=$work/slurm.conf JAX_PLATFORMS=cpu PYTHON=${PYTHON:-python3}
export XLA_FLAGS=--xla_backend_optimization_level=0

finish() {
  local status=$?
  ((status == 0)) || tail -n 30 "$work"/*.log "$work"/*.out
  scancel --user=root --signal=KILL --full 2>/dev/null || true
  jobs -p | xargs -r kill
  wait
  rm -rf "$work"
}
trap finish EXIT

cat >"$SLURM_CONF" <<CONF
ClusterName=causalgan
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
CONF
mungekey --create --keyfile="$work/munge.key"
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" --seed-file="$work/munge.seed" \
  --pid-file="$work/munge.pid" 2>"$work/munge.log" &
sleep 1
slurmctld -D 2>"$work/slurmctld.log" &
slurmd -D -N localhost 2>"$work/slurmd.log" &

# Waits up to ten minutes for a command to succeed.
await() {
  local deadline=$((SECONDS + 600))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "Never happened: $*" >&2; exit 1; }
    sleep 1
  done
}
submit() {
  sbatch --parsable --nodes=1 --ntasks-per-node=2 --cpus-per-task=1 --gres=none --output="$work/%j.out" \
    "$root/launch/slurm.sh" --workdir="$work/run" --config.data.size=16 --config.controller.steps=20 \
    --config.gan.width=4 --config.gan.batch_size=8 --config.evaluation.judge_steps=0 \
    --config.checkpoint_every=100 --config.gan.steps="$1"
}
shows() { [[ $(scontrol show job "$job") =~ $1 ]]; }
step() { find "$work/run/checkpoints/gan" -name checksums.json -printf '%h\n' | sed 's|.*/||' | sort -n | tail -n 1; }
beyond() { (($(step) > $1)); }
stops() { (($(grep -c 'Stopped, with all progress saved' "$work/$job.out") == $1)); }

await sh -c 'sinfo -h -o %t | grep -q idle'
job=$(submit 20)
await shows 'JobState=(COMPLETED|FAILED)'
shows JobState=COMPLETED
echo "A finish: $(slurmd -V), at step $(step)"

job=$(submit 10000000)
await beyond 20
kill -KILL "$(scontrol listpids "$job.0" | awk '$5 == 1 { print $1 }')"
await grep -q 'starting it again' "$work/$job.out"
await beyond "$(step)"
echo "A crash: $(grep 'starting it again' "$work/$job.out") It went on to step $(step)"

# The signal comes three minutes before the limit, and so at once.
elapsed=$(($(date +%s) - $(date +%s --date="$(squeue -h -j "$job" -o %S)")))
scontrol update JobId="$job" TimeLimit=$((elapsed / 60 + 3))
await shows Restarts=1
stops 2
saved=$(step)
scontrol update JobId="$job" TimeLimit=60
await beyond "$saved"
echo "The time limit: saved at step $saved, queued again, and went on to step $(step)"

scancel "$job"
await shows JobState=CANCELLED
stops 4
shows Restarts=1
echo "scancel: saved at step $(step), and not started again"
