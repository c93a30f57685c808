package unifapitest

import (
	"fmt"
	"net/http"
	"time"
)

// record is one made-up row.
type record map[string]any

func makeRows(n int, row func(i int) record) []record {
	rows := make([]record, n)
	for i := range rows {
		rows[i] = row(i)
	}
	return rows
}

func (s *Server) samples() http.Handler {
	mux := http.NewServeMux()
	for _, l := range lookups {
		mux.HandleFunc("GET "+l.single+"{value}", l.serveSingle)
		if !s.config.Batches.Unsupported {
			mux.HandleFunc(l.batch, func(w http.ResponseWriter, r *http.Request) { s.serveBatch(w, r, l) })
		}
	}
	for path := range arrays {
		mux.HandleFunc("POST "+path, s.serveArray)
	}
	mux.HandleFunc("GET /x/users/{id}/tweets", func(w http.ResponseWriter, r *http.Request) {
		user := r.PathValue("id")
		ReplyPage(w, r, makeRows(25, func(i int) record {
			id, date := fmt.Sprintf("%s%03d", user, i), time.Date(2026, time.October, 20-i, 12, 0, 0, 0, time.UTC)
			return record{"id": id, "text": fmt.Sprint("Post ", i), "author_id": user, "created_at": date}
		}))
	})
	mux.HandleFunc("GET /tiktok/search/videos", func(w http.ResponseWriter, r *http.Request) {
		ReplyPage(w, r, makeRows(95, func(i int) record {
			id := fmt.Sprintf("7300000000000000%03d", i)
			return record{"id": id, "title": fmt.Sprint(r.FormValue("q"), " ", i), "view_count": 9 * i}
		}))
	})
	mux.HandleFunc("GET /hacker-news/stories/{feed}/items", func(w http.ResponseWriter, r *http.Request) {
		ReplyPage(w, r, makeRows(30, func(i int) record {
			return record{"id": 1000 + i, "title": fmt.Sprint("Story ", i)}
		}))
	})
	mux.HandleFunc("POST /seo/keywords/ideas", keywords{}.serve)
	mux.HandleFunc("POST /seo/keywords/suggestions", keywords{withToken: true}.serve)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		ReplyError(w, http.StatusNotFound, "not_found", "There is no such operation.")
	})
	return mux
}

// keywords is an operation that pages by offset, and maybe also by token.
type keywords struct{ withToken bool }

func (k keywords) serve(w http.ResponseWriter, r *http.Request) {
	switch in, ok := readPostPage(w, r); {
	case !ok:
	case len(in.Keywords) == 0:
		replyInvalid(w, `The body has no "keywords".`)
	default:
		replyPostPage(w, r, in, makeRows(250, func(i int) record {
			return record{"keyword": fmt.Sprint(in.Keywords[0], " ", i), "search_volume": 1000 - i}
		}), k.withToken)
	}
}
