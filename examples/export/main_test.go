package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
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
	if len(lines) != 5 || strings.Count(lines[0], "Post ") != 25 ||
		lines[1] != `{"username":"missing","error":"not_found"}` {
		t.Errorf("wrote\n%s", written)
	}

	err := run()
	again, _ := os.ReadFile(path)
	if err == nil || !strings.Contains(err.Error(), "exists") || string(again) != string(written) {
		t.Errorf("a third run gave %v", err)
	}
}

// TestAKillLosesOnlyTheCallsInFlight runs itself as a second process, which it kills.
func TestAKillLosesOnlyTheCallsInFlight(t *testing.T) {
	const users, price, workers = 200, 200 * 26, 64
	run := func(baseURL, path string) error {
		var names []string
		for i := range users {
			names = append(names, fmt.Sprint("user", i))
		}
		return export(t.Context(), io.Discard, names, path, unifapitest.Key, unifapi.WithBaseURL(baseURL))
	}
	if baseURL := os.Getenv("EXPORT_TEST_URL"); baseURL != "" {
		t.Fatal("the export ended before the kill:", run(baseURL, os.Getenv("EXPORT_TEST_OUT")))
	}

	api, halfway := unifapitest.NewMemoryServer(unifapitest.Config{Quota: 100_000}), make(chan struct{})
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		api.ServeHTTP(w, r)
		if calls.Add(1) == 150 { // this call is billed, and never answered
			close(halfway)
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	path := filepath.Join(t.TempDir(), "out.jsonl")
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), "EXPORT_TEST_URL="+server.URL, "EXPORT_TEST_OUT="+path)
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	select {
	case err := <-ended:
		t.Fatal("the first run ended by itself:", err)
	case <-halfway:
		_ = child.Process.Kill()
		t.Log("the first run ended with", <-ended)
	}

	if err := run(server.URL, path); err != nil {
		t.Fatal(err)
	}
	written, _ := os.ReadFile(path)
	posts, twice := strings.Count(string(written), "Post "), api.Counts().Charged-price
	t.Logf("%d credits were paid twice", twice)
	if posts != users*25 || twice > workers*25 {
		t.Errorf("wrote %d posts, and paid %d credits twice", posts, twice)
	}
}

func TestCreateLeavesAnotherFileAlone(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "out.jsonl")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := create(path, []line{{Username: "ada"}})
	data, _ := os.ReadFile(path)
	if files, _ := os.ReadDir(dir); err == nil || string(data) != "mine" || len(files) != 1 {
		t.Errorf("got %v, the file holds %q, and the folder %v", err, data, files)
	}
}

func TestAHeadingIsNotBought(t *testing.T) {
	for text, refused := range map[string]bool{
		"Username\nada": true, "\n\"handle\",\nada": true, "@username\nada": false, "ada\nusername": false,
	} {
		path := filepath.Join(t.TempDir(), "names.txt")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readNames(path); (err != nil) != refused {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestNamesAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"ada\nbo", "\uFEFF@Ada \r\n\r\n\"bo\",\r\nada\r\n", "\xff\xfea\x00d\x00a\x00\n\x00b\x00o\x00",
	} {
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
