package main

import (
	"strings"
	"testing"

	"github.com/unifapi/unifapi/unifapitest"
)

func TestCallPrintsTheAnswer(t *testing.T) {
	server := unifapitest.NewServer(unifapitest.Config{Keys: []string{testKey}})
	defer server.Close()
	output, err := command(t, server.URL, t.TempDir(), "call", "/x/users/by/username/ada").Output()
	if err != nil || !strings.Contains(string(output), `"ada"`) {
		t.Fatalf("got %s, %v", output, err)
	}
}
