package wire

// ProbeBatch cannot be written, since its CRC is wrong. It holds no record either.
// A leader that refuses it as invalid serves the partition to that writer.
func ProbeBatch() Batch {
	b := BuildBatch(BatchHeader{ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}, nil)
	b[atCRC] ^= 0xff
	return b
}
