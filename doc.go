// Package unifapi is an unofficial client for UnifAPI that uses all of a key's
// quota without being refused. It is built from the vendor's documentation,
// and has not been run against the live service.
//
// [NewClient] returns an ordinary [http.Client]. Use it from any number of
// goroutines, or hand it to generated code:
//
//	client := unifapi.NewClient(os.Getenv("UNIFAPI_API_KEY"))
//	resp, err := client.Get("/x/users/by/username/ada")
//
// # Pacing
//
// UnifAPI allows 60 calls per key, and resets the count only after 60 seconds
// with no call. The client reads the quota from every response, spends it,
// stays silent until the count resets, and starts again. Meanwhile calls wait in
// a queue, first in, first out. All clients in a process that use the same key
// share that queue.
//
// A context's deadline includes the time in the queue. A call whose turn would
// come too late fails at once, unsent, with a [*DeadlineError]. To limit only
// the wait for the server, as a bulk job should, use [WithAttemptTimeout].
//
// Processes that share a key learn of each other only through 429s. With
// [WithStore] they share one budget, and are not refused.
//
// # More from each call
//
// [WithBatching] sends lookups that wait together as one call, and [WithCache] keeps
// answers. [WithMeter] counts the credits spent, and can limit them. With a cache or a limit,
// a call that was sent runs to its answer even if its caller leaves; see [Transport.Drain].
//
// # Retries
//
// A failed call can be billed, so by default the client retries only a 429 and
// a connection that never opened, up to five times. [WithServerErrorRetries]
// adds 500 and 503. A batch that meets a 5xx is tried again in halves. A failure
// that cannot have been billed matches [ErrNotSent].
//
// A 429 pauses all calls on the key. If it shows quota left, however, only its
// own call waits. While the API cannot be reached, the client lets one call
// through at a time, up to 30 seconds apart, and the others stay in the queue.
//
// # Typed calls
//
// [Get] and [Post] decode the API's envelope into a type of yours. [List] and
// [PostList] follow its pages. Package pool runs them over many inputs.
package unifapi
