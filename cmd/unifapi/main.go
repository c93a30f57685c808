// Unifapi calls UnifAPI from a shell, runs bulk jobs, and is a proxy for programs in any
// language. All its runs on a machine share each key's quota. Run "unifapi --help" for
// examples.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/alecthomas/kong"

	"github.com/unifapi/unifapi/cmd/unifapi/internal/exit"
)

// examples lead each command's help.
var examples = map[string]string{
	"": `  unifapi call /x/users/101/tweets --limit 200
  unifapi bulk '/x/users/by/username/{username}' leads.xlsx --out profiles.xlsx --max-credits 5000
  unifapi proxy --listen 127.0.0.1:8765
  unifapi quota
  unifapi call /x/users/by/username/ada --demo`,
	"call": `  unifapi call /x/users/by/username/ada
  unifapi call /x/users/101/tweets --limit 200
  unifapi call /seo/keywords/ideas --data '{"keywords":["tea"]}'`,
	"bulk": `  unifapi bulk '/x/users/by/username/{username}' leads.xlsx --out profiles.xlsx --max-credits 5000
  unifapi bulk '/x/users/{id}/tweets' profiles.xlsx --limit 200 --out posts.xlsx --dry-run
  unifapi bulk '/x/users/{id}/tweets' accounts.csv --since 2026-10-01 --out posts.jsonl
  unifapi bulk '/x/users/{id}/tweets' accounts.csv --since 2026-10-01 --out posts.jsonl --new
  unifapi bulk /tiktok/search/videos 'q={topic}' topics.txt --limit 100 --out videos.jsonl
  unifapi bulk /seo/keywords/ideas --data '{"keywords":["{keyword}"]}' keywords.txt --dry-run`,
	"proxy": `  unifapi proxy --listen 127.0.0.1:8765 --cache 1h
  curl -H "Authorization: Bearer $UNIFAPI_API_KEY" http://127.0.0.1:8765/x/users/by/username/ada`,
	"quota": `  unifapi quota`,
}

const description = `An unofficial client for UnifAPI that uses all of a key's quota without being refused.

The key is read from UNIFAPI_API_KEY, and the API's address from UNIFAPI_BASE_URL if that is set. ` +
	`Runs on one machine share a budget through a file in UNIFAPI_STATE_DIR, or else in your cache folder.

Exit status: 0 done; 1 failed; 2 bad arguments or input, with nothing spent; ` +
	`3 unfinished, for lack of credits or for failures that may be temporary; 130 interrupted.`

type commandLine struct {
	Version kong.VersionFlag `help:"Print the version."`

	Call  callCommand  `cmd:"" help:"Make one call, and print its JSON."`
	Bulk  bulkCommand  `cmd:"" help:"Make one call for each row of a file. Run it again to go on after a stop."`
	Proxy proxyCommand `cmd:"" help:"Pace, retry, batch and cache the calls of any program, under its own key."`
	Quota quotaCommand `cmd:"" help:"Print what is known of the key's budget, with no call."`
}

func main() {
	// A closed pipe becomes an error from Write, so that what was fetched can be saved.
	signal.Ignore(syscall.SIGPIPE)
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // under nohup, a job outlives its terminal
		stopSignals = append(stopSignals, syscall.SIGHUP)
		// A closing terminal can send SIGHUP twice. Keep catching it, so that the second does not kill us.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once

	err := run(ctx, os.Args[1:])
	if err == nil || errors.Is(err, exit.ErrReaderGone) {
		return
	}
	if notesAsJSON {
		slog.Error(exit.Message(err))
	} else {
		note("%s", exit.Message(err))
	}
	if ctx.Err() != nil {
		os.Exit(exit.Interrupted)
	}
	os.Exit(exit.Status(err))
}

func run(ctx context.Context, args []string) error {
	var cli commandLine
	parser := kong.Must(&cli, kong.Name("unifapi"), kong.Description(description),
		kong.Vars{"version": version()}, kong.Help(helpWithExamples), kong.BindTo(ctx, (*context.Context)(nil)))
	if len(args) == 0 {
		args = []string{"--help"}
	}
	if err := checkArgs(args); err != nil {
		return err
	}
	command, err := parser.Parse(flagsLast(parser.Model.Node, args))
	if err != nil {
		return exit.Usagef("%s; see unifapi --help", hideRedisURL(err.Error()))
	}
	return command.Run()
}

// version names the module's version, which has the commit if it is not a release, and Go's.
func version() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "unifapi (unknown)"
	}
	return "unifapi " + info.Main.Version + " " + info.GoVersion
}

// checkArgs refuses what a shell or a slip has mangled. It comes before kong, which would replace bytes that are not UTF-8.
func checkArgs(args []string) error {
	for i, arg := range args {
		switch {
		case redisLogin.MatchString(arg) && (i == 0 || args[i-1] != "--redis"): // other errors would quote it
			return exit.Usagef("a Redis URL needs --redis before it")
		case !utf8.ValidString(arg):
			return exit.Usagef("the argument %.60q is not UTF-8; set your terminal to that encoding", hideRedisURL(arg))
		case strings.HasPrefix(arg, "'"):
			return exit.Usagef("the argument %.60s starts with a quote, as cmd.exe leaves single ones in; "+
				"use double quotes there, and --data @FILE for JSON", hideRedisURL(arg))
		}
	}
	return nil
}

// flagsLast moves the flags to the end, because kong stops filling a list of arguments at a flag.
func flagsLast(root *kong.Node, args []string) []string {
	takesValue := map[string]bool{}
	for _, node := range append(root.Leaves(false), root) {
		for _, flag := range node.Flags {
			takesValue["--"+flag.Name] = !flag.IsBool()
		}
	}
	var others, flags []string
	for i, arg := range args {
		switch {
		case arg == "--": // the user has put the flags first
			return args
		case strings.HasPrefix(arg, "--") || i > 0 && takesValue[args[i-1]]:
			flags = append(flags, arg)
		default:
			others = append(others, arg)
		}
	}
	return append(others, flags...)
}

func helpWithExamples(options kong.HelpOptions, ctx *kong.Context) error {
	name := ""
	if command := ctx.Selected(); command != nil {
		name = command.Name
	}
	fmt.Fprintf(ctx.Stdout, "Examples:\n%s\n\n", examples[name])
	return kong.DefaultHelpPrinter(options, ctx)
}

// notesAsJSON has notes go to slog's default logger. It is set before any goroutine starts.
var notesAsJSON bool

// note tells the user something, on a line of standard error.
func note(format string, args ...any) {
	if notesAsJSON {
		slog.Info(fmt.Sprintf(format, args...))
		return
	}
	endBarLine()
	fmt.Fprintf(os.Stderr, "unifapi: "+format+"\n", args...)
}

// stdout is standard output, on which a closed pipe is exit.ErrReaderGone.
type stdout struct{}

func (stdout) Write(p []byte) (int, error) {
	n, err := os.Stdout.Write(p)
	info, statErr := os.Stdout.Stat()
	if err != nil && statErr == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 {
		err = exit.ErrReaderGone
	}
	return n, err
}
