package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/unifapi/unifapi/unifapitest"
)

// testKey is the made-up key that command gives the program.
const testKey = "made-up-key-5f1c9e7a3b"

// program is the path of the built program.
var program string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // most of these tests wait for a process; the command line can still set it
	dir, err := os.MkdirTemp("", "unifapi-program-")
	if err != nil {
		panic(err)
	}
	cleanUp := func(status int) {
		_ = os.RemoveAll(dir)
		os.Exit(status)
	}
	program = filepath.Join(dir, "unifapi.exe") // Windows needs the extension, and the others do not mind it
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", program, ".").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building the program: %v\n%s", err, output)
		cleanUp(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(cleanUp))
}

// command prepares a run of the program that inherits none of the user's settings. It runs in
// stateDir, and is killed when the test ends.
func command(t *testing.T, baseURL, stateDir string, args ...string) *exec.Cmd {
	t.Helper()
	if baseURL == "" || stateDir == "" {
		t.Fatal("without a base URL and a state folder, the program would use the real ones")
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = stateDir
	cmd.Env = []string{"UNIFAPI_API_KEY=" + testKey, "UNIFAPI_BASE_URL=" + baseURL, "UNIFAPI_STATE_DIR=" + stateDir}
	return cmd
}

func TestHelpLeadsWithExamples(t *testing.T) {
	s := newShell(t, unifapitest.Config{})
	for _, name := range []string{"call", "bulk", "proxy", "quota"} {
		if help := s.run(0, name, "--help").stdout.String(); !strings.HasPrefix(help, "Examples:\n  unifapi "+name) {
			t.Errorf("the help is %q", help)
		}
	}
}
