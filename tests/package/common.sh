#!/usr/bin/env bash
# Sourced by the tests in this directory. Changes to a temporary directory, removed on exit.
set -euo pipefail

tests=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
# shellcheck disable=SC2034 # For the tests.
checkout=$(realpath "$tests/../..")
work=$(mktemp -d)
cd "$work"

cleanup() {
  if [[ -v daemon ]] && kill "$daemon" 2>/dev/null; then wait "$daemon" || true; fi
  rm -rf --one-file-system "$work"
}
trap cleanup EXIT

fail() {
  echo "$0: $*" >&2
  exit 1
}

# expect_output TEXT COMMAND...: the command succeeds and its output contains TEXT.
expect_output() {
  local output
  output=$("${@:2}") || fail "failed: ${*:2}"
  [[ $output == *"$1"* ]] || fail "${*:2} printed \"$output\", expected \"$1\""
}

# expect_failure TEXT COMMAND...: the command fails, with TEXT on stderr and nothing on stdout.
expect_failure() {
  ! "${@:2}" >output 2>message || fail "should have failed: ${*:2}"
  [[ ! -s output && $(<message) == *"$1"* ]] || fail "${*:2} printed \"$(<message)\", expected \"$1\""
}

# start_daemon BIN_DIRECTORY FLAG...: serves on $address until the test ends.
start_daemon() {
  address=unix://$work/socket
  "$1/parityd" --devices=cpu --listen="$address" "${@:2}" &
  daemon=$!
  until "$1/parityctl" --server="$address" health &>/dev/null; do
    kill -0 "$daemon" || fail "the daemon stopped"
    sleep 0.1
  done
}
