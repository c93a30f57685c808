package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/unifapi/unifapi"
	"github.com/unifapi/unifapi/unifapitest"
)

func TestASecondRunPaysOnlyForWhatIsMissing(t *testing.T) {
	// A user costs 26 credits, so this covers the three profiles and the posts of one.
	server := unifapitest.NewMemoryServer(unifapitest.Config{Credits: 28, Quota: 1000})
	path := filepath.Join(t.TempDir(), "out.jsonl")
	run := func() error {
		return export(t.Context(), io.Discard, []string{"ada", "missing", "bob", "eve"}, path, unifapitest.Key,
			unifapi.WithBaseURL(server.URL), unifapi.WithTransport(server.Transport()))
	}
	if err := run(); err == nil {
		t.Fatal("the export finished with too few credits")
	}
	if _, err := os.Stat(path); err == nil {
		t.Error("an unfinished export was written")
	}
	server.SetCredits(1000)
	if err := run(); err != nil || server.Counts().Charged != 3*26 {
		t.Fatalf("got %v, and the server saw %+v", err, server.Counts())
	}
	written, _ := os.ReadFile(path)
	lines := strings.Split(string(written), "\n")
	if len(lines) != 5 || strings.Count(lines[0], "Post ") != 25 || lines[1] != `{"username":"missing","error":"not_found"}` {
		t.Errorf("wrote\n%s", written)
	}

	err := run()
	if again, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), "exists") || string(again) != string(written) {
		t.Errorf("a third run gave %v", err)
	}
}

func TestNamesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{"ada\nbo", "\uFEFF@Ada \r\n\r\n\"bo\",\r\nada\r\n", "\xff\xfea\x00d\x00a\x00\n\x00b\x00o\x00"} {
		path := filepath.Join(t.TempDir(), "names.txt")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readNames(path); err != nil || !slices.Equal(got, []string{"ada", "bo"}) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestALineThatIsNoUsernameBuysNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.txt")
	if err := os.WriteFile(path, []byte("ada\nAda Lovelace\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := readNames(path); err == nil || !strings.Contains(err.Error(), "names.txt:2") {
		t.Errorf("got %v", err)
	}
}
