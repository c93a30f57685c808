package unifapitest

import (
	"hash/crc32"
	"net/http"
	"strconv"
	"strings"
)

func (s *Server) samples() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /x/users/by/username/{username}", s.serveUser)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, http.StatusNotFound, "not_found", "There is no such operation.")
	})
	return mux
}

type user struct {
	ID            string         `json:"id"`
	Name          string         `json:"name"`
	Username      string         `json:"username"`
	PublicMetrics map[string]int `json:"public_metrics"`
}

func (s *Server) serveUser(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("username")
	if strings.HasPrefix(name, "missing") {
		writeError(w, http.StatusNotFound, "not_found", "There is no such user.")
		return
	}
	id := crc32.ChecksumIEEE([]byte(name))
	writeJSON(w, http.StatusOK, envelope[user]{RequestID: requestID, Data: user{
		ID:            strconv.FormatUint(uint64(id), 10),
		Name:          strings.ToUpper(name),
		Username:      name,
		PublicMetrics: map[string]int{"followers_count": int(id % 1000)},
	}})
}
