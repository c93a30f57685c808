package main

import (
	"testing"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

func TestQuotaReadsTheSharedBudget(t *testing.T) {
	s := newShell(t, unifapitest.Config{Window: 4 * time.Minute})
	wantText(t, s.run(0, "quota").stdout.String(), "unknown")
	s.run(0, "call", "/x/users/1")
	report := s.run(0, "quota").stdout.String()
	wantText(t, report, "59 of 60 calls left")
	wantText(t, report, s.state)
	s.wantCalls(1)
}
