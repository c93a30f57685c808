package unifapi

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi/internal/canonical"
	"github.com/unifapi/unifapi/internal/operation"
)

// RequestInfo is what the client knows about a request before it is sent.
type RequestInfo struct {
	// Hash is equal for requests that mean the same, however they are spelled. It does
	// not change between releases, so it can be stored.
	Hash [32]byte
	// Sample is true for a request that people repeat to get another answer, so that
	// one must not stand in for another.
	Sample bool
	// BatchSize is how many such requests can go in one call under [WithBatching].
	BatchSize int
}

// Inspect describes the request that [Get] or [Post] would make, for a job that plans
// its calls or keeps its own record of them. The body is encoded JSON, or nil for a GET.
// It fails on a path that they would refuse.
func Inspect(path string, query url.Values, body []byte) (RequestInfo, error) {
	method, info := http.MethodGet, RequestInfo{BatchSize: 1}
	if body != nil {
		method = http.MethodPost
	}
	full, err := target(path, query)
	if err != nil {
		return info, err
	}
	spelled, err := canonical.Spell(method, full, body)
	if err != nil {
		return info, err
	}
	info.Hash = sha256.Sum256(fmt.Appendf(nil, "%s %s?%s\n%s", method, spelled[canonical.Path], spelled[canonical.Query], spelled[canonical.Body]))
	info.Sample = operation.IsSample(method, spelled[canonical.Path], spelled[canonical.Query], body)
	if form, _ := operation.Batchable(method, spelled[canonical.Path], spelled[canonical.Query]); form != nil {
		info.BatchSize = form.Max
	}
	return info, nil
}
