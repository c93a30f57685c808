package unifapitest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Batches says how the sample operations treat a batch, on the points that the vendor
// does not state. With the zero value, records come in the order that they were asked
// for, and missing ones are left out and not billed.
//
// An array of keywords or targets is a batch too. An array of one is also its operation's
// single form, so nothing is dropped from it, and Unsupported does not remove it.
type Batches struct {
	// Unsupported removes the batch operations.
	Unsupported bool
	// FailOnMissing answers 404 to a batch that asks for a missing record.
	FailOnMissing bool
	// BillMissing charges for missing records too.
	BillMissing bool
	// Reorder shuffles the records, and UpperCase changes the case of usernames.
	Reorder, UpperCase bool
	// RejectOver, if set, answers 400 to a batch of more values than this.
	RejectOver int
	// DropAfter, if set, ignores all values after this many.
	DropAfter int
	// DropRate is the chance, from 0 to 1, that a record that exists is left out.
	DropRate float64
	// DropFirst leaves out so many records that exist: the first that batches ask this server for.
	DropFirst int
	// Respell turns the punctuation in a record's keyword into spaces, so that "E-mail Tea"
	// comes back as "e mail tea". Keywords are put in lower case either way.
	Respell bool
}

// lookup is an operation that finds one record by a value, and its batch form.
type lookup struct {
	single, batch string
	// param holds a batch's values. If it is empty, they are in the body.
	param string
	most  int
	field string
	make  func(value string) record
}

var lookups = []lookup{
	{"/x/users/by/username/", "GET /x/users/by", "usernames", 100, "username", func(name string) record {
		return user(fmt.Sprint(crc32.ChecksumIEEE([]byte(name))), name)
	}},
	{"/x/users/", "GET /x/users", "ids", 100, "id", func(id string) record { return user(id, "user"+id) }},
	{"/x/tweets/", "GET /x/tweets", "ids", 100, "id", func(id string) record {
		return record{"id": id, "text": "Post " + id, "author_id": "101"}
	}},
	{"/tiktok/videos/", "POST /tiktok/videos/batch", "", 20, "id", func(id string) record {
		return record{"id": id, "title": "Video " + id, "view_count": 9}
	}},
}

func user(id, name string) record {
	metrics := record{"followers_count": crc32.ChecksumIEEE([]byte(name)) % 1000}
	return record{"id": id, "name": strings.ToUpper(name), "username": name, "public_metrics": metrics}
}

func (l lookup) missing(value string) bool {
	if l.field == "id" {
		return strings.HasPrefix(value, "404404") || strings.Trim(value, "0123456789") != ""
	}
	return isMissingName(value) || !username.MatchString(value)
}

// username matches the names that X allows.
var username = regexp.MustCompile(`^[A-Za-z0-9_]{1,15}$`)

func isMissingName(name string) bool { return strings.HasPrefix(name, "missing") }

func (l lookup) serveSingle(w http.ResponseWriter, r *http.Request) {
	switch value := r.PathValue("value"); {
	case l.field == "username" && !username.MatchString(value):
		replyInvalid(w, "A username has 1 to 15 letters, digits or underscores.")
	case l.missing(value):
		ReplyError(w, http.StatusNotFound, "not_found", "There is no such record.")
	default:
		Reply(w, r, l.make(value))
	}
}

func (s *Server) serveBatch(w http.ResponseWriter, r *http.Request, l lookup) {
	var in struct{ IDs []string }
	if l.param == "" {
		_ = json.NewDecoder(r.Body).Decode(&in) // a body with no ids is refused below
	} else {
		in.IDs = strings.FieldsFunc(r.FormValue(l.param), func(r rune) bool { return r == ',' })
	}
	how := s.config.Batches
	values, b, ok := s.buyBatch(w, r, how, in.IDs, l.most, l.missing)
	if !ok {
		return
	}
	rows := makeRows(len(values), func(i int) record {
		row := l.make(values[i])
		if how.UpperCase {
			row[l.field] = strings.ToUpper(values[i])
		}
		return row
	})
	if l.param == "" {
		writeJSON(w, http.StatusOK, envelope[record]{RequestID: requestID, Data: record{"items": rows}, Billing: b})
	} else {
		writeJSON(w, http.StatusOK, envelope[[]record]{RequestID: requestID, Data: rows, Billing: b})
	}
}

// buyBatch charges for a batch, and returns the values that get a record. It reports false
// once it has answered with an error.
func (s *Server) buyBatch(
	w http.ResponseWriter, r *http.Request, how Batches, values []string, most int, missing func(string) bool,
) (found []string, b billing, ok bool) {
	switch {
	case len(values) == 0 || len(values) > min(most, cmp.Or(how.RejectOver, most)):
		replyInvalid(w, "The batch is empty or too large.")
		return nil, b, false
	case how.FailOnMissing && slices.ContainsFunc(values, missing):
		ReplyError(w, http.StatusNotFound, "not_found", "There is no such record.")
		return nil, b, false
	}

	values = values[:min(len(values), cmp.Or(how.DropAfter, most))]
	billed := len(values)
	s.mu.Lock()
	found = slices.DeleteFunc(values, func(value string) bool {
		return missing(value) || s.random.Float64() < how.DropRate
	})
	drop := min(len(found), max(how.DropFirst-s.dropped, 0))
	found, s.dropped = found[drop:], s.dropped+drop
	if how.Reorder {
		s.random.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	}
	s.mu.Unlock()
	if !how.BillMissing {
		billed = len(found)
	}
	b, ok = charge(w, r, billed)
	return found[:min(len(found), b.Records)], b, ok
}
