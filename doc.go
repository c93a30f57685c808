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
// keeps that silence, and starts again. Meanwhile callers wait in a queue,
// first in, first out, which all clients of the process share per key. A call
// whose deadline falls before the next slot fails at once with a
// [*DeadlineError].
//
// Processes that share a key notice each other from its 429s. With [WithStore]
// they share one budget, and draw none.
//
// # Retries
//
// A 429 pauses the key, and its call is sent again up to five times. Nothing
// else is sent again unless [WithServerErrorRetries] asks for it, because a
// failed call can be billed. A failure that cannot have been billed matches
// [ErrNotSent].
//
// # Typed calls
//
// [Get] and [Post] decode the API's envelope into a type of yours. [List] and
// [PostList] follow its pages. Package pool runs them over many inputs.
package unifapi
