package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/unifapi/unifapi/unifapitest"
)

const (
	users     = 100
	postsEach = 25
	price     = users * (1 + postsEach)
)

func TestRerunFinishesAndPaysOnce(t *testing.T) {
	for _, c := range []struct {
		name     string
		credits  int
		ctrlC    time.Duration
		overpaid int // the rows of a cut page, which can only be fetched whole
	}{
		{"Ctrl-C", 0, 123 * time.Second, 0},
		{"402", 64 + 105, time.Hour, 9},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := unifapitest.NewMemoryServer(unifapitest.Config{Latency: time.Second, Credits: c.credits})
			client, path, names := server.Client(), filepath.Join(t.TempDir(), "out.jsonl"), []string{"missing"}
			for i := range users {
				names = append(names, fmt.Sprint("user", i))
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.ctrlC)
			defer cancel()
			if err := export(ctx, io.Discard, client, names, path); err == nil {
				t.Fatalf("%s: the first run was taken for complete", c.name)
			}
			data, _ := os.ReadFile(path)
			if err := os.WriteFile(path, append(data, `{"user`...), 0o600); err != nil {
				t.Fatal(err)
			}
			server.SetCredits(price)
			for range 2 {
				if err := export(t.Context(), io.Discard, client, names, path); err != nil {
					t.Fatal(err)
				}
			}

			data, _ = os.ReadFile(path)
			var records, done, credits int
			for text := range bytes.Lines(data) {
				var l line
				if err := json.Unmarshal(text, &l); err != nil {
					t.Fatal(err)
				}
				records, credits = records+len(l.Posts)+min(len(l.Profile), 1), credits+int(l.Credits)
				if l.Done {
					done++
				}
			}
			if charged := server.Counts().Charged; records != price || done != users+1 || credits != charged || charged > price+c.overpaid {
				t.Errorf("%s: %d records of %d users, for %d credits, of %d charged", c.name, records, done, credits, charged)
			}
		})
	}
}

func TestAForeignFileIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names.txt")
	if err := os.WriteFile(path, []byte("ada"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, _, err := openOutput(path)
	if data, _ := os.ReadFile(path); err == nil || string(data) != "ada" {
		t.Errorf("got %v, and the file holds %q", err, data)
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

func TestFailuresAreCountedAndOnlyHopelessOnesAreDone(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{404, `<html>`, "0 users done, 0 skipped, 0 credits"},
		{404, `{"error":{"type":"not_found","billing":{"credits_charged":2}}}`, "1 users done, 0 skipped, 2 credits"},
		{200, `{"billing":{"credits_charged":7}}`, "0 users done, 0 skipped, 7 credits"},
		{200, `{"data":{},"billing":{"credits_charged":1}}`, "1 users done, 0 skipped, 1 credits"},
	} {
		server := unifapitest.NewMemoryServer(unifapitest.Config{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})})
		var log strings.Builder
		_ = export(t.Context(), &log, server.Client(), []string{"ada"}, filepath.Join(t.TempDir(), "out.jsonl"))
		if !strings.Contains(log.String(), c.want) {
			t.Errorf("%s: got %s", c.body, &log)
		}
	}
}
