package summary

import (
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
	"github.com/unifapi/unifapi/unifapitest"
)

// The recording was made against unifapitest, not the real API, with:
//
//	UNIFAPI_RECORD=all UNIFAPI_API_KEY=any-made-up-key go test -count=1 ./examples/replay
//
// To record from the real API, leave out the stand-in and both options.
func TestOf(t *testing.T) {
	standIn := unifapitest.NewMemoryServer(unifapitest.Config{})
	client := replay.Client(t, "testdata/unifapitest-ada.har",
		replay.WithUpstream(standIn.Transport()), replay.WithClientOptions(unifapi.WithBaseURL(standIn.URL)))

	got, err := Of(t.Context(), client, "ada")
	if want := "ADA has 25 posts"; got != want || err != nil {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}
