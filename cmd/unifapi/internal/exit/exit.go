// Package exit decides which exit status an error ends the command with, and how it is worded.
package exit

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/unifapi/unifapi"
)

// The exit statuses, besides 0.
const (
	Failed      = 1
	Usage       = 2
	Unfinished  = 3
	Interrupted = 130
)

// ErrReaderGone ends a command quietly, as when its output goes to head.
var ErrReaderGone = errors.New("the reader of standard output has gone")

type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

// Errorf is like fmt.Errorf, but the error ends the command with the given status.
func Errorf(status int, format string, args ...any) error {
	return statusError{fmt.Errorf(format, args...), status}
}

// Usagef returns an error for bad arguments or input, found before anything was spent.
func Usagef(format string, args ...any) error { return Errorf(Usage, format, args...) }

// Status returns the exit status for an error.
func Status(err error) int {
	if own, ok := errors.AsType[statusError](err); ok {
		return own.status
	}
	if OutOfCredits(err) {
		return Unfinished
	}
	return Failed
}

// PerCallFlag is the command's name for unifapi.Meter.PerCall.
const PerCallFlag = "--per-call-credits"

var wording = strings.NewReplacer("unifapi: ", "", "Meter.PerCall", PerCallFlag)

// Message returns an error's text in the command's terms, and not the library's.
func Message(err error) string { return wording.Replace(err.Error()) }

// OutOfCredits reports whether err means that the account's credits or --max-credits ran out,
// or that a call's cap may have cut its page.
func OutOfCredits(err error) bool {
	e, ok := errors.AsType[*unifapi.Error](err)
	return ok && e.StatusCode == http.StatusPaymentRequired ||
		errors.Is(err, unifapi.ErrSpendLimit) || errors.Is(err, unifapi.ErrTruncated)
}
