package main

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

// pipeListener accepts connections in memory, so that a test's time can be simulated.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

// proxyInMemory returns a function that sends text on a new connection to a proxy with
// room for one caller.
func proxyInMemory(t *testing.T, api *unifapitest.Server) func(text string) *proxyCaller {
	server, listener := newProxyServer(api.Client().Transport, 1), make(pipeListener)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return func(text string) *proxyCaller {
		near, far := net.Pipe()
		listener <- far
		fmt.Fprint(near, text)
		synctest.Wait()
		return &proxyCaller{t: t, reader: bufio.NewReader(near)}
	}
}

const (
	proxyGet  = "GET /a HTTP/1.1\r\nHost: proxy\r\n" + adasKey + "\r\n\r\n"
	proxyPost = "POST /a HTTP/1.1\r\nHost: proxy\r\n" + adasKey + "\r\nContent-Length: 2\r\n\r\n{}"
)

func TestProxyGivesUpOnACallerThatStalls(t *testing.T) {
	for name, text := range map[string]string{"sending": strings.TrimSuffix(proxyPost, "}"), "reading": proxyGet} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				send := proxyInMemory(t, unifapitest.NewMemoryServer(unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					unifapitest.Reply(w, r, strings.Repeat("a", 1<<20))
				})}))
				send(text)
				time.Sleep(callerTimeout - time.Second)
				send(proxyGet).answer().want(503, "already has")
				time.Sleep(2 * time.Second)
				send(proxyGet).answer().want(200, "")
			})
		})
	}
}

func TestProxyTimeoutsLeaveOutTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 1, Window: endlessWindow, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			unifapitest.Reply(w, r, "tea")
		})})
		send := proxyInMemory(t, api)
		for _, text := range []string{proxyGet, proxyPost, proxyGet} {
			send(text).answer().want(200, "tea")
		}
		wantServed(t, api, 3)
	})
}
