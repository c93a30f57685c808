package unifapi_test

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

const ms, sec = time.Millisecond, time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
