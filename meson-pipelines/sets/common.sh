#!/bin/bash
# What the pipeline sets share. Each runs in a directory of its own, and takes its processes with it.
# shellcheck disable=SC2034
set -euo pipefail

sets=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if ! command -v cudaipc >/dev/null; then
  # Nothing is installed, so use what `make build` left.
  GST_PLUGIN_PATH=$("$sets/../../scripts/plugin-path")
  export GST_PLUGIN_PATH PATH=$sets/../../target/release:$PATH
fi
CLIP=${CLIP:+$(realpath --canonicalize-existing "$CLIP")}

work=$(mktemp -d)
cd "$work"
address=$work/cam0
stop_jobs() {
  jobs -pr | xargs -r kill 2>/dev/null || true
  wait
}
trap 'stop_jobs; rm -rf "$work"' EXIT

# Meson reads this status as "skipped".
skip() { echo "Skipped: $*" >&2 && exit 77; }
fail() { echo "Failed: $*" >&2 && exit 1; }

# With no version, GStreamer 1.22 denies an element whose plugin has a lower one than its own.
has() { gst-inspect-1.0 --exists --atleast-version=0.0 "$1"; }
needs() { for element; do has "$element" || skip "GStreamer has no $element here"; done; }

# Prints the first of these elements that exists.
one_of() {
  for element; do has "$element" && echo "$element" && return; done
  skip "GStreamer has none of $* here"
}

# `run` waits for a pipeline to end. `start` does not, and leaves its process in $!.
launch=(timeout 120 gst-launch-1.0 -q -e)
run() { echo "gst-launch-1.0 $*" && "${launch[@]}" "$@"; }
start() {
  echo "gst-launch-1.0 $* &"
  "${launch[@]}" "$@" &
}

# Starts a function that ends in `exec`, and starts it again whenever it ends.
keep_running() {
  (
    trap 'kill $! 2>/dev/null; wait; exit' TERM
    while :; do
      "$1" &
      echo $! >"$1.pid"
      wait $! || true
      sleep 0.5
    done
  ) &
}

kill_and_await_restart() {
  local old
  old=$(<"$1.pid")
  kill -KILL "$old" 2>/dev/null || true
  while [[ $(<"$1.pid") == "$old" ]]; do sleep 0.1; done
}

# Chooses a `port` for pretend_camera.py, and sets CAMERA to it. It fails if that cannot run here.
prepare_camera() {
  needs x264enc
  port=${PORT:-$((20000 + RANDOM % 10000))}
  CAMERA=rtsp://127.0.0.1:$port/cam
  "$sets/pretend_camera.py" --help >/dev/null 2>&1
}

# Runs a pipeline that gives raw video, and prints the MD5 of all its pictures.
checksum() {
  echo "gst-launch-1.0 -m $* ! videocodectestsink" >&2
  timeout 120 gst-launch-1.0 -m "$@" ! videocodectestsink | grep -oP 'checksum=\(string\)\K\w+'
}

# Waits until a figure of `cudaipc stat --prometheus` is at least a number.
await() {
  local deadline=$((SECONDS + 60))
  until cudaipc stat --prometheus "$address" 2>/dev/null |
    awk -v name="cudaipc_$1{" -v least="$2" 'index($0, name) == 1 && $NF >= least { met = 1 } END { exit !met }'; do
    ((SECONDS < deadline)) || fail "$1 did not reach $2"
    sleep 0.1
  done
}

# Sets `clip` to the elements that give H.264: from CLIP, an MP4 file, or else from a short new one.
prepare_clip() {
  if [[ -z $CLIP ]]; then
    local encoder
    encoder=$(one_of x264enc openh264enc)
    CLIP=clip.mp4
    run videotestsrc num-buffers=90 pattern=ball ! video/x-raw,format=I420,width=640,height=360 ! \
      "$encoder" ! h264parse ! mp4mux ! filesink location=$CLIP
  fi
  clip=(filesrc "location=$CLIP" ! qtdemux ! h264parse)
}

# The same sets run on the GPU if there is one, and on host memory if not.
if has cudaupload; then
  echo "Running on the GPU."
  raw="video/x-raw(memory:CUDAMemory)" upload=cudaupload download=cudadownload
  decoders=(nvh264dec) scaler=cudaconvertscale
else
  echo "Running on host memory."
  raw=video/x-raw upload=identity download=identity
  decoders=(avdec_h264 openh264dec) scaler=videoconvertscale
fi
encoders=(nvh264enc x264enc openh264enc)
