//go:build race

package principal

// hashIterations takes about as long under the race detector as a release's does without it. A record states its own count.
const hashIterations = 10_000
