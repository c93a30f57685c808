package main

import "testing"

func TestStatusFitsTheTerminal(t *testing.T) {
	const status = "rows, 90 credits, 5s to go"
	for width, want := range map[int]string{26: status, 25: "rows, 90 credits", 4: "rows", 3: "", -5: ""} {
		wantEqual(t, fitClauses(status, width), want)
	}
}
