package unifapi

import (
	"github.com/dunglas/httpsfv"

	"github.com/unifapi/unifapi/internal/ledger"
)

// httpsfv checks the syntax of a structured field. These check types and signs.

// sfvName returns a string or a token, or else "".
func sfvName(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case httpsfv.Token:
		return string(v)
	}
	return ""
}

// sfvNumber returns an integer or a decimal that is not negative, or else Unknown.
func sfvNumber(value any) float64 {
	n := float64(ledger.Unknown)
	switch v := value.(type) {
	case int64:
		n = float64(v)
	case float64:
		n = v
	}
	if n < 0 {
		return ledger.Unknown
	}
	return n
}

func sfvParam(item httpsfv.Item, name string) float64 {
	value, _ := item.Params.Get(name)
	return sfvNumber(value)
}

func sfvMember(dict *httpsfv.Dictionary, name string) float64 {
	member, _ := dict.Get(name)
	item, _ := member.(httpsfv.Item)
	return sfvNumber(item.Value)
}
