package unifapi

import "net/http"

var ReadAnswer = readAnswer

// PacerCount is the number of keys that client's registry remembers.
func PacerCount(client *http.Client) int {
	r := client.Transport.(*Transport).pacers
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pacers)
}
