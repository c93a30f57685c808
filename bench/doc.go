// Package bench races the client against its peers, and measures what it costs.
// It is a module of its own, so that peers and plotting stay out of users' builds.
//
//	go test -run Race     # the races, in virtual time; they redraw docs/race.png
//	go test -run Spread   # goodput and bad weather, over many seeds
//	go test -run - -bench .
//
// The figures and the method are in docs/performance.md.
package bench
