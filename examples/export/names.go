package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readNames reads usernames, with or without @, and drops repeats: X ignores case.
func readNames(path string) ([]string, error) {
	in := os.Stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	text, err := io.ReadAll(transform.NewReader(in, unicode.BOMOverride(transform.Nop)))
	var names []string
	seen := map[string]bool{"": true}
	for i, row := range lineEnd.Split(string(text), -1) {
		name := strings.TrimPrefix(strings.ToLower(strings.Trim(strings.TrimSpace(row), `",;`)), "@")
		if !username.MatchString(name) {
			return nil, fmt.Errorf("%s:%d: %q is not a username; write one a line", path, i+1, row)
		}
		if len(names) == 0 && slices.Contains(headings, name) && !strings.Contains(row, "@") {
			return nil, fmt.Errorf("%s:%d: %q looks like a heading; remove it, or write @%s if it is a user",
				path, i+1, row, name)
		}
		if !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s has no usernames", path)
	}
	return names, err
}

// headings are what a spreadsheet's column of usernames tends to be called.
var headings = []string{"username", "usernames", "user", "users", "handle", "handles", "name", "names", "screen_name"}

var (
	username = regexp.MustCompile(`^\w*$`)
	lineEnd  = regexp.MustCompile(`\r\n?|\n`)
)
