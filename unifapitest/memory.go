package unifapitest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"
)

// memoryTransport calls a handler on the caller's goroutine.
type memoryTransport struct{ handler http.Handler }

func (m memoryTransport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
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
	m.handler.ServeHTTP(w, in)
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
