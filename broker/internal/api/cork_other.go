//go:build !linux

package api

func (c *connection) cork() (uncork func()) { return func() {} }
