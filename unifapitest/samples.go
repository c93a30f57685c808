package unifapitest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"strconv"
	"strings"
)

// record is one made-up row.
type record map[string]any

func (s *Server) samples() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /x/users/by/username/{username}", s.serveUser)
	mux.HandleFunc("GET /x/users/{id}/tweets", func(w http.ResponseWriter, r *http.Request) {
		s.serveCursor(w, cmp.Or(r.FormValue("max_results"), "10"), r.FormValue("pagination_token"), listing{25, func(i int) record {
			return record{"id": fmt.Sprintf("%s%03d", r.PathValue("id"), i), "text": fmt.Sprint("Post ", i), "author_id": r.PathValue("id")}
		}})
	})
	mux.HandleFunc("GET /tiktok/search/videos", func(w http.ResponseWriter, r *http.Request) {
		s.serveCursor(w, cmp.Or(r.FormValue("limit"), "20"), r.FormValue("cursor"), listing{95, func(i int) record {
			return record{"id": fmt.Sprintf("7300000000000000%03d", i), "title": fmt.Sprint(r.FormValue("q"), " ", i), "view_count": 9 * i}
		}})
	})
	mux.HandleFunc("POST /seo/keywords/ideas", func(w http.ResponseWriter, r *http.Request) { s.serveKeywords(w, r, false) })
	mux.HandleFunc("POST /seo/keywords/suggestions", func(w http.ResponseWriter, r *http.Request) { s.serveKeywords(w, r, true) })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeError(w, http.StatusNotFound, "not_found", "There is no such operation.")
	})
	return mux
}

func (s *Server) serveUser(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("username")
	if strings.HasPrefix(name, "missing") {
		writeError(w, http.StatusNotFound, "not_found", "There is no such user.")
		return
	}
	if b, ok := s.charge(w, 1); ok {
		id := crc32.ChecksumIEEE([]byte(name))
		writeJSON(w, http.StatusOK, envelope[record]{RequestID: requestID, Billing: b, Data: record{
			"id": fmt.Sprint(id), "name": strings.ToUpper(name), "username": name, "public_metrics": record{"followers_count": id % 1000},
		}})
	}
}

// listing is the rows of a paged operation.
type listing struct {
	total int
	row   func(i int) record
}

// A cursor or a token is an offset behind this prefix.
const cursorPrefix = "after-"

// parseCursor returns 0 for no cursor, and -1 for a bad one.
func parseCursor(cursor string) int {
	number, ours := strings.CutPrefix(cmp.Or(cursor, cursorPrefix+"0"), cursorPrefix)
	if offset, err := strconv.Atoi(number); ours && err == nil {
		return offset
	}
	return -1
}

// page charges for and returns the rows from offset, and the cursor that follows
// them, if any. It reports false once it has answered with an error.
func (s *Server) page(w http.ResponseWriter, l listing, offset, limit int) (rows []record, next *string, b billing, ok bool) {
	if offset < 0 || limit < 1 {
		writeError(w, http.StatusBadRequest, "validation_error", "The page size, offset or cursor is not valid.")
		return nil, nil, b, false
	}
	b, ok = s.charge(w, min(limit, max(l.total-offset, 0)))
	rows = make([]record, b.Records)
	for i := range rows {
		rows[i] = l.row(offset + i)
	}
	if end := offset + len(rows); end < l.total {
		next = new(cursorPrefix + strconv.Itoa(end))
	}
	return rows, next, b, ok
}

func (s *Server) serveCursor(w http.ResponseWriter, size, cursor string, l listing) {
	limit, _ := strconv.Atoi(size) // page refuses the 0 of a failure
	if rows, next, b, ok := s.page(w, l, parseCursor(cursor), limit); ok {
		writeJSON(w, http.StatusOK, envelope[[]record]{requestID, rows, &pagination{next != nil, next}, b})
	}
}

func (s *Server) serveKeywords(w http.ResponseWriter, r *http.Request, withToken bool) {
	var in struct {
		Keywords      []string
		Limit, Offset int
		Token         string `json:"offset_token"`
	}
	if json.NewDecoder(r.Body).Decode(&in) != nil || len(in.Keywords) == 0 {
		writeError(w, http.StatusBadRequest, "validation_error", `The body is not a JSON object with "keywords".`)
		return
	}
	if withToken && in.Token != "" {
		in.Offset = parseCursor(in.Token)
	}
	l := listing{250, func(i int) record {
		return record{"keyword": fmt.Sprint(in.Keywords[0], " ", i), "search_volume": 1000 - i}
	}}
	if rows, next, b, ok := s.page(w, l, in.Offset, cmp.Or(in.Limit, 100)); ok {
		data := record{"total_count": l.total, "offset": in.Offset, "results": rows}
		if withToken {
			data["offset_token"] = next
		}
		writeJSON(w, http.StatusOK, envelope[record]{RequestID: requestID, Data: data, Billing: b})
	}
}
