package unifapi

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/unifapi/unifapi/internal/apikey"
	"github.com/unifapi/unifapi/internal/coding"
)

// receipt is what the transport notes about a response, so that an error can be
// made of it later. It travels in the context of the response's Request, as the
// Body may be wrapped or replaced on the way to the caller.
type receipt struct {
	// sent is the header that carried the key, which a server may quote. It is a
	// func so that no fmt verb can print the key.
	sent func() http.Header

	// These are set for a status other than 2xx. The receipt then serves as the
	// body, and keeps the first maxBuffer bytes that anybody reads.
	io.ReadCloser
	encoding []string
	head     []byte
}

type receiptKey struct{}

// attachReceipt gives resp a Request that is req with a receipt, and with no key.
func attachReceipt(resp *http.Response, req *http.Request, sent http.Header) {
	r := &receipt{sent: func() http.Header { return sent }}
	if resp.StatusCode >= http.StatusMultipleChoices {
		r.ReadCloser, r.encoding, resp.Body = resp.Body, resp.Header["Content-Encoding"], r
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), receiptKey{}, r))
}

// receiptOf returns nil for a response that did not come through a Transport.
func receiptOf(resp *http.Response) *receipt {
	if resp.Request == nil {
		return nil
	}
	r, _ := resp.Request.Context().Value(receiptKey{}).(*receipt)
	return r
}

func (r *receipt) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.head = append(r.head, p[:min(n, maxBuffer-len(r.head))]...)
	return n, err
}

// errorBody returns up to maxBuffer bytes of a failed response's body, decoded,
// even if the caller has read it already. What was unread stays readable. With
// an error, it returns as much as there is.
func errorBody(resp *http.Response) (head []byte, err error) {
	if body := resp.Body; body != nil {
		head, err = io.ReadAll(io.LimitReader(body, maxBuffer))
		resp.Body = readCloser{io.MultiReader(bytes.NewReader(head), body), body.Close}
	}
	header := resp.Header
	if r := receiptOf(resp); r != nil && len(r.head) > 0 {
		head, header = r.head, http.Header{"Content-Encoding": r.encoding}
	}
	decoder, codingErr := coding.NewReader(header, bytes.NewReader(head))
	if codingErr != nil {
		return nil, codingErr
	}
	head, codingErr = io.ReadAll(io.LimitReader(decoder, maxBuffer))
	return head, errors.Join(err, codingErr)
}

// withoutKey returns text with each key that resp's request carried hidden.
func withoutKey(resp *http.Response, text []byte) []byte {
	if r := receiptOf(resp); r != nil {
		return apikey.Hide(text, r.sent())
	}
	return text
}

// hideKeyIn replaces an error that quotes a key in sent, as net/http's does when
// a server echoes the request in place of a response.
func hideKeyIn(err error, sent http.Header) error {
	if hidden := string(apikey.Hide([]byte(err.Error()), sent)); hidden != err.Error() {
		return errors.New(hidden)
	}
	return err
}
