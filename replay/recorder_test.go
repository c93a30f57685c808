package replay_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/replay"
)

func TestAFailedRecordingLeavesTheEarlierFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for want, fail := range map[string]func(*http.Client){
			"too short": func(c *http.Client) {
				if err := call(c, "abc", "GET "+origin).err; !errors.Is(err, unifapi.ErrNotSent) {
					t.Errorf("a short key gave %v", err)
				}
			},
			"cannot be searched": func(c *http.Client) { call(c, secret, "GET "+origin+"/opaque") },
			"would corrupt":      func(c *http.Client) { call(c, "12345678", "POST "+origin+` {"id":123456789}`) },
			"beneath the client": func(c *http.Client) { call(c, "", "GET /x") },
			"dropped": func(c *http.Client) {
				call(c, secret, "GET "+origin+"/drop?key="+url.QueryEscape(secret))
			},
			"in flight": func(c *http.Client) { go call(c, secret, "GET "+origin); synctest.Wait() },
		} {
			path := write(t, "earlier")
			recorder := replay.Record(path, upstream(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/opaque" {
					w.Header().Set("Content-Encoding", "gzip")
					fmt.Fprint(w, "not what it claims")
				}
				time.Sleep(time.Second)
				if r.URL.Path == "/drop" {
					panic(http.ErrAbortHandler)
				}
			}))
			fail(over(recorder))
			err := recorder.Close()
			time.Sleep(time.Minute)
			if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "0123456789") ||
				recorder.Close() == nil || read(t, path) != "earlier" {
				t.Errorf("%s: got %v, and the file holds %q", want, err, read(t, path))
			}
		}
	})
}
