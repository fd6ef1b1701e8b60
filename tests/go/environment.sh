#!/usr/bin/env bash
# Sourced by every script that runs Go, so that all share one set of compiled packages. Compiling
# takes much longer than the tests, so inlining and debug information are off, and GC is rare.
export CGO_ENABLED=0 GOGC=400 GOFLAGS="-trimpath -buildvcs=false '-gcflags=all=-l -dwarf=false'"
