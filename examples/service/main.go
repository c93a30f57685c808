// Service is a small HTTP service in front of the API, with deadlines, a cache, a spare
// key, metrics and a graceful stop. It calls a stand-in API on loopback, so it needs no key.
//
// By default it sends itself some requests, prints what became of them, and stops. With
// -listen it serves GET /users/{name} and GET /metrics until it is interrupted.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func main() {
	address := flag.String("listen", "", "serve on this address, such as localhost:8080, until interrupted")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := run(ctx, os.Stdout, *address); err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
}

// run starts the stand-in and the service. With no address, it also plays the visitors.
func run(ctx context.Context, out io.Writer, address string) error {
	api := unifapitest.NewServer(unifapitest.Config{Latency: 5 * time.Millisecond})
	defer api.Close()
	service, err := newService(unifapitest.Key, "made-up-spare-key-0123456789", unifapi.WithBaseURL(api.URL))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cmp.Or(address, "127.0.0.1:0"))
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	fmt.Fprintf(out, "serving %s/users/ada and %[1]s/metrics\n", url)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stopped := make(chan error, 1)
	go func() { stopped <- service.serve(ctx, listener) }()
	if address == "" {
		err = visit(ctx, out, url)
		stop()
	}
	err = errors.Join(err, <-stopped)
	counts := api.Counts()
	fmt.Fprintf(out, "stopped; the API served %d and refused %d\n", counts.Served, counts.Refused)
	return err
}
