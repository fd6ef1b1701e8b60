module parityd/tests/bench/klauspost

go 1.27

require github.com/klauspost/reedsolomon v1.15.1

require (
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	golang.org/x/sys v0.41.0 // indirect
)
