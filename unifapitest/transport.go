package unifapitest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/unifapi/unifapi"
)

// transport takes requests to a server, and nowhere else.
type transport struct{ server *Server }

func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	_, host, _ := strings.Cut(t.server.URL, "://")
	switch {
	case req.URL.Host != host && req.URL.Host != "api.unifapi.com":
		if req.Body != nil {
			defer req.Body.Close()
		}
		return nil, fmt.Errorf("unifapitest: %q is not the stand-in at %s (%w)",
			req.URL.Host, t.server.URL, unifapi.ErrNotSent)
	case t.server.loopback == nil:
		return serveInMemory(t.server, req)
	case req.URL.Host != host:
		req = req.Clone(req.Context())
		req.URL.Scheme, req.URL.Host = "http", host
	}
	return t.server.loopback.Client().Transport.RoundTrip(req)
}

// serveInMemory calls handler on the caller's goroutine.
func serveInMemory(handler http.Handler, req *http.Request) (resp *http.Response, err error) {
	ctx := req.Context()
	in := req.Clone(ctx)
	if in.Body == nil {
		in.Body = http.NoBody
	}
	defer in.Body.Close()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	in.Method, in.Host = cmp.Or(in.Method, http.MethodGet), cmp.Or(in.Host, in.URL.Host)
	in.RequestURI, in.URL.Scheme, in.URL.Host = in.URL.RequestURI(), "", ""

	defer func() {
		switch p := recover(); p {
		case nil:
		case http.ErrAbortHandler:
			resp, err = nil, fmt.Errorf("unifapitest: the handler dropped the connection: %w", io.ErrUnexpectedEOF)
		default:
			panic(p)
		}
	}()
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, in)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	resp = w.Result()
	resp.Request = req
	if _, ok := resp.Header["Date"]; !ok {
		resp.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	}
	return resp, nil
}
