package otelunifapi_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/otelunifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func Example() {
	ctx := context.Background()
	api := unifapitest.NewServer(unifapitest.Config{})
	defer api.Close()
	reader := sdkmetric.NewManualReader() // a service would use an exporter
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	hook, err := otelunifapi.NewHook(provider)
	if err != nil {
		log.Fatal(err)
	}
	transport := unifapi.NewTransport(unifapitest.Key, unifapi.WithBaseURL(api.URL), unifapi.WithHook(hook))
	gauges, err := otelunifapi.RegisterGauges(provider, transport)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = gauges.Unregister() }()

	client := &http.Client{Transport: transport}
	if _, err := unifapi.Get[struct{ ID string }](ctx, client, "/x/users/by/username/ada", nil); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch m.Name {
		case "unifapi.client.call.duration":
			fmt.Println("calls:", m.Data.(metricdata.Histogram[float64]).DataPoints[0].Count)
		case "unifapi.client.quota.remaining":
			fmt.Println("remaining:", m.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
		}
	}
	// Unordered output:
	// calls: 1
	// remaining: 59
}
