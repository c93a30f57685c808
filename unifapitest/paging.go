package unifapitest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
)

// A cursor or a token is an offset behind this prefix.
const cursorPrefix = "after-"

// ReplyPage answers with the page of rows that the request asks for, and bills it. Call it
// from a [Config.Handler], with all of a listing's rows.
//
// A GET under /x/ pages by max_results (10) and pagination_token, and any other GET by
// limit (20) and cursor. A POST pages by the limit (100) and offset in its body, which
// must not have been read. With [Config.VendorPrices], an operation has its own default
// size, and a size above its most is a validation error.
func ReplyPage[T any](w http.ResponseWriter, r *http.Request, rows []T) {
	if r.Method == http.MethodPost {
		if in, ok := readPostPage(w, r); ok {
			replyPostPage(w, r, in, rows, false)
		}
		return
	}
	usual := cmp.Or(serverOf(r).termsOf(r).pageSize, 20)
	size, cursor := cmp.Or(r.FormValue("limit"), strconv.Itoa(usual)), r.FormValue("cursor")
	if strings.HasPrefix(r.URL.Path, "/x/") {
		size, cursor = cmp.Or(r.FormValue("max_results"), "10"), r.FormValue("pagination_token")
	}
	limit, _ := strconv.Atoi(size) // a size that is no number becomes 0, which buyPage refuses
	if rows, next, b, ok := buyPage(w, r, rows, parseCursor(cursor), limit); ok {
		writeJSON(w, http.StatusOK, envelope[[]T]{requestID, rows, &pagination{next != nil, next}, b})
	}
}

// postPage is the body of a paged POST.
type postPage struct {
	Keywords      []string
	Limit, Offset int
	Token         string `json:"offset_token"`
}

func readPostPage(w http.ResponseWriter, r *http.Request) (in postPage, ok bool) {
	if json.NewDecoder(r.Body).Decode(&in) != nil {
		replyInvalid(w, "The body is not a JSON object that this operation takes.")
		return in, false
	}
	return in, true
}

func replyPostPage[T any](w http.ResponseWriter, r *http.Request, in postPage, all []T, withToken bool) {
	if withToken && in.Token != "" {
		in.Offset = parseCursor(in.Token)
	}
	limit := cmp.Or(in.Limit, serverOf(r).termsOf(r).pageSize, 100)
	if rows, next, b, ok := buyPage(w, r, all, in.Offset, limit); ok {
		data := record{"total_count": len(all), "offset": in.Offset, "results": rows}
		if withToken {
			data["offset_token"] = next
		}
		writeJSON(w, http.StatusOK, envelope[record]{RequestID: requestID, Data: data, Billing: b})
	}
}

// parseCursor returns 0 for no cursor, and -1 for a bad one.
func parseCursor(cursor string) int {
	number, ours := strings.CutPrefix(cmp.Or(cursor, cursorPrefix+"0"), cursorPrefix)
	if offset, err := strconv.Atoi(number); ours && err == nil {
		return offset
	}
	return -1
}

// buyPage charges for and returns the rows from offset, and the cursor that follows
// them, if any. It reports false once it has answered with an error.
func buyPage[T any](
	w http.ResponseWriter, r *http.Request, all []T, offset, limit int,
) (rows []T, next *string, b billing, ok bool) {
	if most := serverOf(r).termsOf(r).maxPageSize; offset < 0 || limit < 1 || most > 0 && limit > most {
		replyInvalid(w, "The page size, offset or cursor is not valid.")
		return nil, nil, b, false
	}
	rest := all[min(offset, len(all)):]
	b, ok = charge(w, r, min(limit, len(rest)))
	if b.Records < len(rest) {
		next = new(cursorPrefix + strconv.Itoa(offset+b.Records))
	}
	return append([]T{}, rest[:b.Records]...), next, b, ok
}
