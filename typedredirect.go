package unifapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/unifapi/unifapi/internal/apikey"
)

// maxRedirects is the limit of an [http.Client] that has no CheckRedirect.
const maxRedirects = 10

// doTyped is c.Do, but for two things. It returns a redirect that would turn a
// POST into a GET, in place of following it. And it hides the key in its error,
// where net/http quotes a Location that the server chose.
func doTyped(c *http.Client, req *http.Request) (*http.Response, error) {
	hops := &keyTracker{next: cmp.Or(c.Transport, http.DefaultTransport), sent: req.Header}
	if t, ok := c.Transport.(*Transport); ok && t.key.header != nil && req.Header.Get("Authorization") == "" {
		hops.sent = cloneHeader(req.Header)
		hops.sent.Set("Authorization", t.key.header())
	}
	client := *c
	client.Transport = hops
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		switch {
		case next.Method != req.Method:
			return http.ErrUseLastResponse
		case c.CheckRedirect != nil:
			return c.CheckRedirect(next, via)
		case len(via) >= maxRedirects:
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}
	resp, err := client.Do(req)
	if e, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, ErrNotSent) {
		e.URL, e.Err = string(apikey.Hide([]byte(e.URL), hops.sent)), hideKeyIn(e.Err, hops.sent)
	}
	return resp, err
}

// keyTracker remembers which key one call has sent, across its redirects.
type keyTracker struct {
	next http.RoundTripper
	sent http.Header // the header that carries the key
}

func (k *keyTracker) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := k.next.RoundTrip(req)
	if err != nil || resp == nil {
		return resp, err
	}
	if r := receiptOf(resp); r != nil {
		k.sent = r.sent()
	} else if redirected(req) { // another origin may quote the key from the URL that led to it
		resp.Body = cmp.Or[io.ReadCloser](resp.Body, http.NoBody)
		attachReceipt(resp, req, k.sent)
	}
	return resp, nil
}
