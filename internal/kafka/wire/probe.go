package wire

// ProbeBatch cannot be written, since its CRC is wrong. It holds no record either.
// A leader that refuses it as invalid has enough replicas in sync, and would take a sound batch from the same writer.
func ProbeBatch() Batch {
	b := BuildBatch(BatchHeader{ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}, nil)
	b[atCRC] ^= 0xff
	return b
}
