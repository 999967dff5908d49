#!/usr/bin/env bash
# Everything that should be checked on a GPU, in ten minutes and with no network.
#
#   benchmarks/accelerator.sh [--quick] OUT [--config.data.path=DIR ...]
#
# It leaves table.md, samples.png and log.txt in OUT. With no flags after OUT it trains on the drawn faces.
# --quick does the same at a size that a CPU can manage. Each part has a time limit, and the rest still run
# if one fails. PYTHON names the interpreter; it needs pytest and pytest-xdist, and torch for the comparison.
# BACKBONE names a folder with ResNet-18's weights, without which it trains with no backbone.
set -uo pipefail

batch=256 config=celeba steps=2500 images=50000 small=() modes=(eager compiled) dtype=bfloat16
if [ "${1:-}" = --quick ]; then
  shift
  batch=8 config=demo steps=20 images=500 modes=(eager) dtype=float32
  small=(--config.gan.width=8 --config.gan.batch_size=8 --config.gan.dtype=float32 --config.gan.steps_per_call=10)
fi
out=${1:?usage: accelerator.sh [--quick] OUT [--config.KEY=VALUE ...]}
shift
[ $# -gt 0 ] || set -- --config.data.path=builtin:demo --config.graph=demo
root=$(cd "$(dirname "$0")/.." && pwd)
python=${PYTHON:-python3}
export PYTHONPATH="$root${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
"$python" -c 'import torch' 2>/dev/null || modes=()
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out" && : >"$out/log.txt" && : >"$out/table.md" || exit 1

status=0
part() {
  local seconds=$1
  shift
  timeout "$seconds" "$@" 2>>"$out/log.txt" | tee -a "$out/table.md" || {
    echo "Failed or out of time: $*" | tee -a "$out/table.md"
    status=1
  }
}

part 15 "$python" -c 'import jax; print("JAX", jax.__version__, [device.device_kind for device in jax.devices()])'
part 70 env JAX_PLATFORMS= JAX_DEFAULT_MATMUL_PRECISION=highest "$python" -m pytest -q -p no:cacheprovider \
  "$root"/tests/{arrays/test_chunks,gan/test_convolutions,controller/test_mechanisms}.py
part 190 "$python" -m causalgan_jax.main --config=celeba --workdir="$work/run" --config.gan.steps="$steps" \
  --config.encoder.steps="$((steps / 10))" --config.gan.backbone="${BACKBONE:-}" --config.evaluation.judge_steps=0 \
  "${small[@]}" "$@"
cp "$work/run/figures/samples.png" "$out/" || status=1
part 50 "$python" "$root/benchmarks/sampling.py" --workdir="$work/run" --n="$images"
for network in vae dcgan stylegan; do
  part 90 "$python" "$root/benchmarks/train_step.py" --config="$config" --network="$network" --rounds 2 \
    --batch-sizes "$batch" --forms native --dtypes "$dtype" --modes "${modes[@]}"
done
exit "$status"
