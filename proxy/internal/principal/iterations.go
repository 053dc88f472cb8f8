//go:build !race

package principal

// hashIterations is about fifty times what Kafka spends on the same passwords.
const hashIterations = 200_000
