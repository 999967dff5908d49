#!/usr/bin/env bash
# The half of tpu.sh that runs on each worker of the pod. tpu.sh copies it there and calls it.
set -euo pipefail

root=$HOME/causalgan
mkdir -p "$root"
# The trainer inherits this descriptor, so the lock is held for exactly as long as it lives.
exec 9>"$root/lock"

claim_worker() {
  flock --wait 0.5 9 && return
  echo "A trainer is running on this worker; end it first with: launch/tpu.sh stop" >&2
  exit 1
}

install_package() {
  local package=$1
  claim_worker
  case $package in
    *://*) ;;
    *.whl) package=file://$HOME/$package ;;
    *)
      rm -rf "$root/checkout"
      mkdir "$root/checkout"
      tar -xzf "$package" -C "$root/checkout"
      package=file://$root/checkout
      ;;
  esac
  # The Python of the TPU images is too old for JAX; uv brings its own.
  python3 -m pip install --quiet --user uv
  rm -rf "$root/venv"
  python3 -m uv venv --python 3.12 "$root/venv"
  # Pinned, so that a pod which was preempted comes back with the same JAX. tpu.sh has copied the file.
  python3 -m uv pip install --no-cache --python "$root/venv/bin/python" --constraint requirements.txt \
    "causalgan-jax[gcs] @ $package" "jax[tpu]"
}

start_trainer() {
  local launch=$1
  shift
  # gcloud repeats a command whose connection dropped.
  [[ -e $root/launch && $(<"$root/launch") == "$launch" ]] && return
  claim_worker
  rm -f "$root/outcome" "$root/stopped" "$root/pid"
  echo "$launch" >"$root/launch"
  trap '' HUP
  (
    # No variable on a TPU VM shows that it is part of a pod.
    CAUSALGAN_CLUSTER=auto PYTHONUNBUFFERED=1 "$root/venv/bin/python" -m causalgan_jax.main "$@" &
    echo "$!" >"$root/pid"
    status=0
    wait "$!" || status=$?
    echo "$status" >"$root/outcome"
  ) </dev/null >>"$root/train.log" 2>&1 &
}

report_status() {
  if ! flock --nonblock 9; then
    echo running
  elif [[ -e $root/stopped ]]; then
    echo stopped
  elif [[ -s $root/outcome ]]; then
    echo "exited $(<"$root/outcome")"
  else
    echo idle
  fi
}

stop_trainer() {
  touch "$root/stopped"
  flock --nonblock 9 && return
  # It may just have ended, on the signal to another worker.
  kill -s TERM "$(<"$root/pid")" 2>/dev/null || true
  flock --wait 300 9
}

action=$1
shift
case $action in
  install) install_package "$@" ;;
  start) start_trainer "$@" ;;
  status) report_status ;;
  stop) stop_trainer ;;
  logs) exec tail -n 100 -F "$root/train.log" ;;
  *) exit 2 ;;
esac
