#!/usr/bin/env bash
# Drives a Cloud TPU pod from any machine that has gcloud. docs/clusters.md explains the settings.
set -euo pipefail

usage() {
  cat >&2 <<USAGE
usage: TPU_NAME=NAME ZONE=ZONE $0 [--dry-run] COMMAND

  create             ask for the pod, and wait until it is there
  install            install the package on every worker
  run ARGS...        start the trainer on every worker, and return
  supervise ARGS...  all three, again after each preemption or crash, until the run ends
  logs [WORKER]      follow the log of worker 0, of another, or of "all"
  status             print one line for each worker
  stop               have the trainer save and exit
  delete             give the pod back
USAGE
  exit 2
}

dry_run=false
if [[ ${1:-} == --dry-run ]]; then
  dry_run=true
  shift
fi
[[ $# -gt 0 && -n ${TPU_NAME:-} && -n ${ZONE:-} ]] || usage

launch_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
poll_seconds=${POLL_SECONDS:-60}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "$1" >&2
  exit "${2:-1}"
}

tpus() {
  local command=(gcloud compute tpus "$@" "--zone=$ZONE" ${PROJECT:+"--project=$PROJECT"} --quiet)
  if $dry_run; then
    printf '%q ' "${command[@]}"
    echo
  else
    "${command[@]}"
  fi
}

# The worker's shell parses the command again, hence the quoting.
on_workers() {
  tpus tpu-vm ssh "$TPU_NAME" "--worker=$1" "--command=bash tpu_worker.sh$(printf ' %q' "${@:2}")"
}

# Prints nothing if there is no such pod. With describe, that would look the same as a network error.
pod_state() {
  tpus queued-resources list '--format=value(name.basename(),state.state)' |
    awk -v name="$TPU_NAME" '$1 == name { print $2 }'
}

request_pod() {
  local options=(
    "--node-id=$TPU_NAME"
    "--accelerator-type=${ACCELERATOR_TYPE:-v5litepod-16}"
    "--runtime-version=${RUNTIME_VERSION:-v2-alpha-tpuv5-lite}"
    ${SERVICE_ACCOUNT:+"--service-account=$SERVICE_ACCOUNT"}
  )
  [[ ${SPOT:-0} == 0 ]] || options+=(--spot)
  tpus queued-resources create "$TPU_NAME" "${options[@]}"
}

delete_pod() {
  tpus queued-resources delete "$TPU_NAME" --force
}

create_pod() {
  local state
  state=$(pod_state)
  [[ -n $state ]] || request_pod
  $dry_run && return
  until [[ $state == ACTIVE ]]; do
    state=$(pod_state) || state=unknown
    case $state in
      ACTIVE) ;;
      # Preempted. Such a request never comes back, and keeps its name until it is deleted.
      SUSPENDED)
        delete_pod
        request_pod
        ;;
      FAILED) fail "The request for $TPU_NAME failed; see: gcloud compute tpus queued-resources describe" ;;
      "") fail "$TPU_NAME has been deleted." ;;
      *)
        echo "$TPU_NAME is $state; waiting." >&2
        sleep "$poll_seconds"
        ;;
    esac
  done
}

install_package() {
  local package=${PACKAGE:-} files=("$launch_folder/tpu_worker.sh" "$launch_folder/../requirements.txt")
  if [[ -z $package ]]; then
    package=$scratch/causalgan_checkout.tar.gz
    tar -czf "$package" -C "$launch_folder/.." --exclude=__pycache__ \
      causalgan_jax configs setup.cfg pyproject.toml README.md LICENSE || return
  elif [[ $package != *://* && ! ($package == *.whl && -f $package) ]]; then
    fail "PACKAGE=$package is no wheel and no URL; leave it unset to install this checkout." 2
  fi
  if [[ $package != *://* ]]; then
    files+=("$package")
    package=${package##*/}
  fi
  tpus tpu-vm scp "${files[@]}" "$TPU_NAME:" --worker=all && on_workers all install "$package"
}

start_trainer() {
  on_workers all start "$(date +%s)-$RANDOM" "$@"
}

# Sums the workers up as running, stopped, preempted, unknown, or the highest exit status.
run_state() {
  local state workers
  state=$(pod_state) || state=unknown
  case $state in
    ACTIVE) ;;
    unknown) echo unknown && return ;;
    "" | DELETING) echo stopped && return ;;
    *) echo preempted && return ;;
  esac
  workers=$(on_workers all status) || workers=unknown
  case $workers in
    *unknown*) echo unknown ;;
    *running*) echo running ;;
    *stopped*) echo stopped ;;
    # A worker that restarted has lost its trainer and has no exit status.
    *idle*) echo 255 ;;
    *exited*) awk '$1 == "exited" && $2 > highest { highest = $2 } END { print highest + 0 }' <<<"$workers" ;;
    *) echo unknown ;;
  esac
}

supervise() {
  local failures=0 installed=false outcome
  local reminder="The pod is billed until: $0 delete"
  while true; do
    create_pod
    if [[ $(run_state 2>/dev/null) == running ]]; then
      echo "A trainer is already running on $TPU_NAME; watching it." >&2
      outcome=running
    elif $installed || { install_package && installed=true; } && start_trainer "$@"; then
      $dry_run && return
      outcome=running
    else
      outcome=255
    fi
    while [[ $outcome == running || $outcome == unknown ]]; do
      sleep "$poll_seconds"
      outcome=$(run_state)
    done
    case $outcome in
      0) echo "The run has finished. $reminder" && return ;;
      1 | 2) fail "The trainer reported a mistake; see: $0 logs. $reminder" "$outcome" ;;
      stopped) fail "The run was stopped by hand." 143 ;;
      preempted) echo "$TPU_NAME was preempted; asking for it again." >&2 ;;
      *)
        ((++failures <= ${MAX_RESTARTS:-5})) || fail "Giving up after $failures failures. $reminder" "$outcome"
        echo "The run failed with status $outcome; starting it again." >&2
        sleep "$poll_seconds"
        ;;
    esac
    # Only a trainer that crashed leaves workers that are known to be intact.
    [[ $outcome != preempted && $outcome != 255 ]] || installed=false
  done
}

action=$1
shift
case $action in
  create) create_pod ;;
  install) install_package ;;
  run) start_trainer "$@" ;;
  supervise) supervise "$@" ;;
  logs) on_workers "${1:-0}" logs ;;
  status | stop) on_workers all "$action" ;;
  delete) delete_pod ;;
  *) usage ;;
esac
