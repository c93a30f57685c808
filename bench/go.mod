module github.com/unifapi/unifapi/bench

go 1.26.0

require (
	github.com/unifapi/unifapi v0.0.0
	golang.org/x/sync v0.25.0
)

require (
	github.com/dunglas/httpsfv v1.1.2 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/hashicorp/go-retryablehttp v0.7.8 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/unifapi/unifapi => ../
